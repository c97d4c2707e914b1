// Tiled GEMM. A threadgroup computes one tile of the output, and walks along k (`depth`) in blocks: its threads copy a
// block of A and one of B into threadgroup memory, and `Accumulator` multiplies them. A first loop takes the blocks
// that need no bounds checks, and a second takes the rest.
struct Tile {
  Index split;
  Index batch;
  Index row;
  Index column;
};

inline Tile tile_of(thread const Operands& at, Index group) {
  const Index across = blocks_of(tile_columns, size::columns(at));
  const Index down = blocks_of(tile_rows, size::rows(at));
  const Index strip = group / across;
  const Index matrix = strip / down;
  return Tile{matrix / size::batches(at), matrix % size::batches(at), strip % down * tile_rows,
              group % across * tile_columns};
}

// One thread's share in copying an operand's blocks of `lines` by `tile_depth`. A block keeps the orientation that it
// has in device memory, so both the loads and the stores are vectors.
template <class Operand, int lines>
struct BlockLoader {
  enum : int {
    along_depth = Operand::runs_along_depth,
    width = along_depth ? int(tile_depth) : lines,
    pitch = width + tile_padding,
    element_count = lines * tile_depth / width * pitch,
    line_stride = along_depth ? pitch : 1,
    depth_stride = along_depth ? 1 : pitch,
    threads_across = width / vector_size,
    threads_down = group_size / threads_across,
    vector_count = lines * tile_depth / (vector_size * group_size),
  };

  Line<Operand> own_lines[vector_count];
  Depth depth;
  int depth_in_block;
  int place_in_block;

  void start(thread const Operands& at, Index first_line, Index first_depth, int thread_index) {
    const int x = thread_index % threads_across * vector_size;
    const int y = thread_index / threads_across;
    UNROLL for (int i = 0; i < vector_count; ++i) {
      own_lines[i] = line_at<Operand>(at, first_line + (along_depth ? y + i * threads_down : x));
    }
    depth_in_block = along_depth ? x : y;
    place_in_block = y * pitch + x;
    depth = depth_at(at, first_depth + depth_in_block);
  }

  // Copies the next block. `depth_left` counts from its start.
  template <bool is_checked>
  void copy(thread const Operands& at, Batch batch, Depth step, Index depth_left, threadgroup Element* block) {
    UNROLL for (int i = 0; i < vector_count; ++i) {
      const int deeper = along_depth ? 0 : i * threads_down;
      const Depth own_depth = along_depth ? depth : advance(at, depth, depth_at(at, deeper));
      *(threadgroup Vector*)(block + place_in_block + i * threads_down * pitch) =
          load_vector<Operand, is_checked>(at, batch, own_lines[i], own_depth, depth_left - depth_in_block - deeper);
    }
    depth = advance(at, depth, step);
  }
};

using LoaderOfA = BlockLoader<OperandA, tile_rows>;
using LoaderOfB = BlockLoader<OperandB, tile_columns>;

struct Loaders {
  Batch batch;
  Depth step;
  LoaderOfA a;
  LoaderOfB b;
};

template <bool is_checked, class Accumulator>
inline void multiply_blocks(thread const Operands& at, ThreadPosition here, DepthRange range, thread Loaders& loaders,
                            thread Accumulator& accumulator) {
  threadgroup Element* a_block = (threadgroup Element*)here.scratch;
  threadgroup Element* b_block = a_block + LoaderOfA::element_count;
  for (Index depth_left = range.end - range.begin; depth_left > 0; depth_left -= tile_depth) {
    loaders.a.copy<is_checked>(at, loaders.batch, loaders.step, depth_left, a_block);
    loaders.b.copy<is_checked>(at, loaders.batch, loaders.step, depth_left, b_block);
    barrier();  // The blocks are written.
    accumulator.multiply_add(here.thread_index, a_block, b_block);
    barrier();  // The blocks are read.
  }
}

template <class Accumulator>
inline void multiply_tile(thread const Operands& at, ThreadPosition here) {
  if (is_adding_splits(at, here)) return add_splits(at, here);
  const Tile tile = tile_of(at, here.group);
  const DepthRange range = depth_range(at, tile.split);
  Loaders loaders;
  loaders.batch = batch_at(at, tile.batch);
  loaders.step = depth_at(at, tile_depth);
  loaders.a.start(at, tile.row, range.begin, here.thread_index);
  loaders.b.start(at, tile.column, range.begin, here.thread_index);

  const bool is_inner = has_whole_vectors<OperandA>(at, tile.row + tile_rows) &&
                        has_whole_vectors<OperandB>(at, tile.column + tile_columns);
  const Index first_checked = is_inner ? range.end - (range.end - range.begin) % tile_depth : range.begin;
  Accumulator accumulator;
  accumulator.clear();
  multiply_blocks<false>(at, here, DepthRange{range.begin, first_checked}, loaders, accumulator);
  multiply_blocks<true>(at, here, DepthRange{first_checked, range.end}, loaders, accumulator);

  // The epilogue takes the sums straight from the registers that hold them.
  UNROLL for (int i = 0; i < Accumulator::own_rows; ++i) {
    const Index row = tile.row + Accumulator::row(here.thread_index, i);
    const OutputRow output = output_row(at, tile.split, tile.batch, smaller(row, size::rows(at) - 1));
    UNROLL for (int j = 0; j < Accumulator::own_columns; ++j) {
      const Index column = tile.column + Accumulator::column(here.thread_index, j);
      const Value sum = accumulator.sum(i, j);
      if (row < size::rows(at) && column < size::columns(at)) store_sum(at, output, column, sum);
    }
  }
}
