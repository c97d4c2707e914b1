// Tiles by `simdgroup_matrix`. Four SIMD-groups each own a quarter of the tile, as 8x8 fragments of f32.
struct FragmentSums {
  enum : int {
    quarter_rows = tile_rows / 2,
    quarter_columns = tile_columns / 2,
    fragments_down = quarter_rows / fragment_size,
    fragments_across = quarter_columns / fragment_size,
    own_rows = fragments_down,
    own_columns = 2 * fragments_across,
  };

  Fragment sums[fragments_down * fragments_across];

  static int first_row(int thread_index) { return thread_index / simd_width / 2 * quarter_rows; }
  static int first_column(int thread_index) { return thread_index / simd_width % 2 * quarter_columns; }

  static int row(int thread_index, int i) {
    return first_row(thread_index) + i * fragment_size + fragment_row(thread_index % simd_width);
  }
  static int column(int thread_index, int j) {
    return first_column(thread_index) + j / 2 * fragment_size + fragment_column(thread_index % simd_width) + j % 2;
  }
  float sum(int i, int j) { return sums[i * fragments_across + j / 2].thread_elements()[j % 2]; }

  void clear() { UNROLL for (int i = 0; i < fragments_down * fragments_across; ++i) sums[i] = zero_fragment(); }

  void multiply_add(int thread_index, threadgroup const Element* a_block, threadgroup const Element* b_block) {
    const int lane = thread_index % simd_width;
    a_block += first_row(thread_index) * LoaderOfA::line_stride;
    b_block += first_column(thread_index) * LoaderOfB::line_stride;
    Fragment a[fragments_down];
    Fragment b[fragments_across];
    UNROLL for (int depth = 0; depth < tile_depth; depth += fragment_size) {
      UNROLL for (int i = 0; i < fragments_down; ++i) {
        const int corner = i * fragment_size * LoaderOfA::line_stride + depth * LoaderOfA::depth_stride;
        load_fragment<LoaderOfA::line_stride, LoaderOfA::depth_stride>(a[i], a_block + corner, lane);
      }
      UNROLL for (int j = 0; j < fragments_across; ++j) {
        const int corner = j * fragment_size * LoaderOfB::line_stride + depth * LoaderOfB::depth_stride;
        load_fragment<LoaderOfB::depth_stride, LoaderOfB::line_stride>(b[j], b_block + corner, lane);
      }
      UNROLL for (int i = 0; i < fragments_down * fragments_across; ++i) {
        metal::simdgroup_multiply_accumulate(sums[i], a[i / fragments_across], b[i % fragments_across], sums[i]);
      }
    }
  }
};

inline void run(thread const Operands& at, ThreadPosition here) { multiply_tile<FragmentSums>(at, here); }
