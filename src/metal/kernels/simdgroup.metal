// Tiles by `simdgroup_matrix`. Four SIMD-groups each own a quarter of the tile, as 8x8 fragments of f32. Metal does not
// say which lane holds which element, so the sums reach the epilogue through threadgroup memory, a strip at a time.
using Fragment = metal::simdgroup_float8x8;

enum : int {
  quarter_rows = tile_rows / 2,
  quarter_columns = tile_columns / 2,
  fragments_down = quarter_rows / 8,
  fragments_across = quarter_columns / 8,
};

struct FragmentSums {
  Fragment sums[fragments_down * fragments_across];

  void clear() {
    UNROLL for (int i = 0; i < fragments_down * fragments_across; ++i) {
      sums[i] = metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    }
  }

  void multiply_add(ThreadPosition here, threadgroup const float* a_tile, threadgroup const float* b_tile) {
    a_tile += here.simdgroup / 2 * quarter_rows * a_pitch;
    b_tile += here.simdgroup % 2 * quarter_columns;
    UNROLL for (int depth = 0; depth < tile_depth; depth += 8) {
      Fragment row[fragments_across];
      UNROLL for (int j = 0; j < fragments_across; ++j) {
        metal::simdgroup_load(row[j], b_tile + depth * b_pitch + j * 8, ulong(b_pitch));
      }
      UNROLL for (int i = 0; i < fragments_down; ++i) {
        Fragment a;
        metal::simdgroup_load(a, a_tile + i * 8 * a_pitch + depth, ulong(a_pitch));
        UNROLL for (int j = 0; j < fragments_across; ++j) {
          const int own = i * fragments_across + j;
          metal::simdgroup_multiply_accumulate(sums[own], a, row[j], sums[own]);
        }
      }
    }
  }

  // A strip is eight rows of the tile's upper half and eight of its lower.
  void write(thread const Operands& at, ThreadPosition here, Tile tile) const {
    threadgroup float* strip = (threadgroup float*)here.scratch;
    threadgroup float* own = strip + here.simdgroup / 2 * 8 * tile_columns + here.simdgroup % 2 * quarter_columns;
    UNROLL for (int i = 0; i < fragments_down; ++i) {
      UNROLL for (int j = 0; j < fragments_across; ++j) {
        metal::simdgroup_store(sums[i * fragments_across + j], own + j * 8, ulong(tile_columns));
      }
      barrier();
      for (int element = here.thread_index; element < 16 * tile_columns; element += group_size) {
        const int line = element / tile_columns;
        store_in_tile(at, tile, line / 8 * quarter_rows + i * 8 + line % 8, element % tile_columns, strip[element]);
      }
      barrier();
    }
  }
};

inline void run(thread const Operands& at, ThreadPosition here) { multiply_tile<FragmentSums>(at, here); }
