// A threadgroup owns one tile of a product. It walks the depth in steps: each thread fetches its share of the next
// step's factors into registers, while `Accumulator` multiplies the present ones out of threadgroup memory.
enum : int {
  // The padding spreads a column over the banks.
  left_pitch = tile_depth + tile_padding,
  right_pitch = tile_columns + tile_padding,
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

// One thread's part of a factor's tile of `lines` by `tile_depth`. Neighbouring threads take neighbours in memory.
template <int lines, bool runs_along_depth>
struct Share {
  enum : int { count = lines * tile_depth / group_size };
  Value values[count];

  static int line(int member, int i) {
    return runs_along_depth ? member / tile_depth + i * (group_size / tile_depth) : member % lines;
  }
  static int depth(int member, int i) {
    return runs_along_depth ? member % tile_depth : member / lines + i * (group_size / lines);
  }
};

using LeftShare = Share<tile_rows, left_runs_along_depth != 0>;
using RightShare = Share<tile_columns, right_runs_along_depth != 0>;

struct Shares {
  LeftShare left;
  RightShare right;
};

// Indices are clamped and not branched on, so that the compiler can lift their arithmetic out of the loop. What lies
// past the last row or column is never stored, so only depth needs zeros.
inline void fetch(thread const Operands& at, Tile tile, Index start, int member, thread Shares& shares) {
  const Index last = size::depth(at) - 1;
  UNROLL for (int i = 0; i < LeftShare::count; ++i) {
    const Index row = smaller(tile.row + LeftShare::line(member, i), size::rows(at) - 1);
    const Index depth = start + LeftShare::depth(member, i);
    const Value value = left(at, tile.batch, row, smaller(depth, last));
    shares.left.values[i] = depth <= last ? value : Value(0);
  }
  UNROLL for (int i = 0; i < RightShare::count; ++i) {
    const Index column = smaller(tile.column + RightShare::line(member, i), size::columns(at) - 1);
    const Index depth = start + RightShare::depth(member, i);
    const Value value = right(at, tile.batch, smaller(depth, last), column);
    shares.right.values[i] = depth <= last ? value : Value(0);
  }
}

template <class Accumulator>
inline void multiply_tile(thread const Operands& at, Place place) {
  const Tile tile = tile_of(at, place.group);
  const int member = place.member;
  threadgroup Value* lefts = (threadgroup Value*)place.scratch;
  threadgroup Value* rights = lefts + tile_rows * left_pitch;

  Accumulator accumulator;
  accumulator.clear();
  Shares shares;
  if (size::depth(at) > 0) fetch(at, tile, 0, member, shares);
  for (Index start = 0; start < size::depth(at); start += tile_depth) {
    UNROLL for (int i = 0; i < LeftShare::count; ++i) {
      lefts[LeftShare::line(member, i) * left_pitch + LeftShare::depth(member, i)] = shares.left.values[i];
    }
    UNROLL for (int i = 0; i < RightShare::count; ++i) {
      rights[RightShare::depth(member, i) * right_pitch + RightShare::line(member, i)] = shares.right.values[i];
    }
    barrier();
    if (start + tile_depth < size::depth(at)) fetch(at, tile, start + tile_depth, member, shares);
    accumulator.multiply_add(place, lefts, rights);
    barrier();
  }
  accumulator.write(at, place, tile);
}

inline void store_in_tile(thread const Operands& at, Tile tile, int row, int column, Value sum) {
  if (tile.row + row < size::rows(at) && tile.column + column < size::columns(at)) {
    store(at, tile.batch, tile.row + row, tile.column + column, Results{sum});
  }
}
