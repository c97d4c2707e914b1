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

  void multiply_add(Place place, threadgroup const Value* lefts, threadgroup const Value* rights) {
    lefts += place.member / grid_width * left_pitch;
    rights += place.member % grid_width;
    for (int depth = 0; depth < tile_depth; ++depth) {
      Value row[own_columns];
      UNROLL for (int j = 0; j < own_columns; ++j) row[j] = rights[depth * right_pitch + j * grid_width];
      UNROLL for (int i = 0; i < own_rows; ++i) {
        const Value factor = lefts[i * grid_height * left_pitch + depth];
        UNROLL for (int j = 0; j < own_columns; ++j) {
          sums[i * own_columns + j] = math::multiply_add(factor, row[j], sums[i * own_columns + j]);
        }
      }
    }
  }

  void write(thread const Operands& at, Place place, Tile tile) const {
    UNROLL for (int i = 0; i < own_rows * own_columns; ++i) {
      store_in_tile(at, tile, place.member / grid_width + i / own_columns * grid_height,
                    place.member % grid_width + i % own_columns * grid_width, sums[i]);
    }
  }
};

inline void run(thread const Operands& at, Place place) { multiply_tile<ScalarSums>(at, place); }
