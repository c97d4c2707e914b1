// Tiles without matrix instructions, for integers and for any GPU. The threads form a grid 16 wide that repeats over
// the tile, and each keeps the sums that fall to it in registers.
struct ScalarSums {
  enum : int {
    grid_width = 16,
    grid_height = group_size / grid_width,
    own_rows = tile_rows / grid_height,
    own_columns = tile_columns / grid_width,
  };

  Value sums[own_rows * own_columns];

  static int row(int thread_index, int i) { return thread_index / grid_width + i * grid_height; }
  static int column(int thread_index, int j) { return thread_index % grid_width + j * grid_width; }
  Value sum(int i, int j) { return sums[i * own_columns + j]; }

  void clear() { UNROLL for (int i = 0; i < own_rows * own_columns; ++i) sums[i] = 0; }

  void multiply_add(int thread_index, threadgroup const Element* a_block, threadgroup const Element* b_block) {
    for (int depth = 0; depth < tile_depth; ++depth) {
      Value b[own_columns];
      UNROLL for (int j = 0; j < own_columns; ++j) {
        b[j] = ElementFormat::load(
            b_block[column(thread_index, j) * LoaderOfB::line_stride + depth * LoaderOfB::depth_stride]);
      }
      UNROLL for (int i = 0; i < own_rows; ++i) {
        const Value a = ElementFormat::load(
            a_block[row(thread_index, i) * LoaderOfA::line_stride + depth * LoaderOfA::depth_stride]);
        UNROLL for (int j = 0; j < own_columns; ++j) {
          sums[i * own_columns + j] = math::multiply_add(a, b[j], sums[i * own_columns + j]);
        }
      }
    }
  }
};

inline void run(thread const Operands& at, ThreadPosition here) { multiply_tile<ScalarSums>(at, here); }
