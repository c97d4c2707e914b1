// Tiled GEMM. A threadgroup computes one tile of the output, and walks along k (`depth`) in blocks. The loop is software
// pipelined: each thread loads its slice of the next block of A and B into registers, while `Accumulator` multiplies the
// present block from threadgroup memory.
enum : int {
  // The padding avoids bank conflicts down a column.
  a_pitch = tile_depth + tile_padding,
  b_pitch = tile_columns + tile_padding,
};

struct Tile {
  Index batch;
  Index row;
  Index column;
};

inline Tile tile_of(thread const Operands& at, Index group) {
  const Index across = blocks_of(tile_columns, size::columns(at));
  const Index down = blocks_of(tile_rows, size::rows(at));
  const Index line = group / across;
  return Tile{line / down, line % down * tile_rows, group % across * tile_columns};
}

// One thread's part of an operand's block of `lines` by `tile_depth`. Neighbouring threads take neighbours in memory.
template <int lines, bool runs_along_depth>
struct TileSlice {
  enum : int { count = lines * tile_depth / group_size };
  Value values[count];

  static int line(int thread_index, int i) {
    return runs_along_depth ? thread_index / tile_depth + i * (group_size / tile_depth) : thread_index % lines;
  }
  static int depth(int thread_index, int i) {
    return runs_along_depth ? thread_index % tile_depth : thread_index / lines + i * (group_size / lines);
  }
};

using SliceOfA = TileSlice<tile_rows, a_runs_along_depth != 0>;
using SliceOfB = TileSlice<tile_columns, b_runs_along_depth != 0>;

struct TileSlices {
  SliceOfA a;
  SliceOfB b;
};

// Indices are clamped and not branched on, so that the compiler can lift their arithmetic out of the loop. What lies
// past the last row or column is never stored, so only depth needs zeros.
inline void fetch(thread const Operands& at, Tile tile, Index start, int thread_index, thread TileSlices& slices) {
  const Index last = size::depth(at) - 1;
  UNROLL for (int i = 0; i < SliceOfA::count; ++i) {
    const Index row = smaller(tile.row + SliceOfA::line(thread_index, i), size::rows(at) - 1);
    const Index depth = start + SliceOfA::depth(thread_index, i);
    const Value value = load_a(at, tile.batch, row, smaller(depth, last));
    slices.a.values[i] = depth <= last ? value : Value(0);
  }
  UNROLL for (int i = 0; i < SliceOfB::count; ++i) {
    const Index column = smaller(tile.column + SliceOfB::line(thread_index, i), size::columns(at) - 1);
    const Index depth = start + SliceOfB::depth(thread_index, i);
    const Value value = load_b(at, tile.batch, smaller(depth, last), column);
    slices.b.values[i] = depth <= last ? value : Value(0);
  }
}

template <class Accumulator>
inline void multiply_tile(thread const Operands& at, ThreadPosition here) {
  const Tile tile = tile_of(at, here.group);
  const int thread_index = here.thread_index;
  threadgroup Value* a_tile = (threadgroup Value*)here.scratch;
  threadgroup Value* b_tile = a_tile + tile_rows * a_pitch;

  Accumulator accumulator;
  accumulator.clear();
  TileSlices slices;
  if (size::depth(at) > 0) fetch(at, tile, 0, thread_index, slices);
  for (Index start = 0; start < size::depth(at); start += tile_depth) {
    UNROLL for (int i = 0; i < SliceOfA::count; ++i) {
      a_tile[SliceOfA::line(thread_index, i) * a_pitch + SliceOfA::depth(thread_index, i)] = slices.a.values[i];
    }
    UNROLL for (int i = 0; i < SliceOfB::count; ++i) {
      b_tile[SliceOfB::depth(thread_index, i) * b_pitch + SliceOfB::line(thread_index, i)] = slices.b.values[i];
    }
    barrier();
    if (start + tile_depth < size::depth(at)) fetch(at, tile, start + tile_depth, thread_index, slices);
    accumulator.multiply_add(here, a_tile, b_tile);
    barrier();
  }
  accumulator.write(at, here, tile);
}

inline void store_in_tile(thread const Operands& at, Tile tile, int row, int column, Value sum) {
  if (tile.row + row < size::rows(at) && tile.column + column < size::columns(at)) {
    store(at, tile.batch, tile.row + row, tile.column + column, Results{sum});
  }
}
