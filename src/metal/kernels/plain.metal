// Tiles without matrix instructions, for any dtype and any GPU. The threads form a grid 16 wide that repeats over the
// tile, and each keeps the sums that fall to it in registers.
enum : int {
  grid_width = 16,
  grid_height = group_size / grid_width,
  own_rows = tile_rows / grid_height,
  own_columns = tile_columns / grid_width,
};

struct ScalarSums {
  Value sums[own_rows * own_columns];

  void clear() { UNROLL for (int i = 0; i < own_rows * own_columns; ++i) sums[i] = 0; }

  void multiply_add(ThreadPosition here, threadgroup const Value* a_tile, threadgroup const Value* b_tile) {
    a_tile += here.thread_index / grid_width * a_pitch;
    b_tile += here.thread_index % grid_width;
    for (int depth = 0; depth < tile_depth; ++depth) {
      Value row[own_columns];
      UNROLL for (int j = 0; j < own_columns; ++j) row[j] = b_tile[depth * b_pitch + j * grid_width];
      UNROLL for (int i = 0; i < own_rows; ++i) {
        const Value a = a_tile[i * grid_height * a_pitch + depth];
        UNROLL for (int j = 0; j < own_columns; ++j) {
          sums[i * own_columns + j] = math::multiply_add(a, row[j], sums[i * own_columns + j]);
        }
      }
    }
  }

  void write(thread const Operands& at, ThreadPosition here, Tile tile) const {
    UNROLL for (int i = 0; i < own_rows * own_columns; ++i) {
      store_in_tile(at, tile, here.thread_index / grid_width + i / own_columns * grid_height,
                    here.thread_index % grid_width + i % own_columns * grid_width, sums[i]);
    }
  }
};

inline void run(thread const Operands& at, ThreadPosition here) { multiply_tile<ScalarSums>(at, here); }
