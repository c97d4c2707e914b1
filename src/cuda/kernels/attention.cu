// An Attention that never stores its scores. A block owns a tile of queries and walks over the keys and values in
// steps, copying the next step while it works on this one. A warp scores some of the queries against its part of the
// step's keys, turns the scores into weights where they lie in its registers, and adds the weighted values to its sums.
// Those are scaled down whenever a row meets a higher score. At the end the parts agree on each row's scale, and are
// added.
#include "epilogue.cuh"
#include "warp_mma.cuh"

using Element = config::ElementA;
constexpr int chunk = chunk_bytes / sizeof(Element);
constexpr int threads = config::warps_m * config::parts * warp_size;
constexpr int warp_rows = config::tile_m / config::warps_m;
constexpr int warp_keys = config::step_keys / config::parts;

/// `rows` queries, keys or values of `size` elements in shared memory, filled with zeros to whole squares of 16 by 16.
template <int rows, int size>
struct Heads {
  static constexpr int squares = ceil_div(size, 16);
  static constexpr int chunks = squares * 2;
  /// The odd chunk puts any eight chunks that lie above each other in different banks.
  static constexpr int pitch = (chunks + 1) * chunk_bytes;
  static constexpr int bytes = rows * pitch;

  /// Starts to copy from row `first` on, of the `count` that the batch has.
  template <class Source>
  static void load(const Arguments& args, u32 place, Index batch, Index first, Index count) {
#pragma unroll
    for (int i = 0; i < ceil_div(rows * chunks, threads); ++i) {
      const u32 item = threadIdx.x + i * threads;
      const int row = item / chunks;
      const int column = item % chunks * chunk;
      if (rows * chunks % threads != 0 && row >= rows) break;
      const bool is_inside = first + row < count && column < size;
      const Index down = is_inside ? first + row : 0;
      const Index across = is_inside ? column : 0;
      const Point at = is_same<Source, Keys> ? Point{batch, across, down} : Point{batch, down, across};
      cp_async(place + row * pitch + column * sizeof(Element), Source::address(args, at),
               is_inside ? smaller(size - column, chunk) * sizeof(Element) : 0);
    }
  }

  /// Sixteen rows from `row` on, by one square of columns. Values are summed down their rows, so they are transposed.
  template <MmaOperand side, bool transposed = false>
  static Lanes<u32, 4> fragment(u32 place, int row, int square) {
    const FragmentPlace part = fragment_place<side>();
    const u32 down = row + (transposed ? part.chunk : part.lines) * 8 + lane_id() % 8;
    const u32 across = square * 2 + (transposed ? part.lines : part.chunk);
    return ldmatrix<transposed>(place + down * pitch + across * chunk_bytes);
  }
};

using QueryTile = Heads<config::tile_m, config::key_size>;
using KeyTile = Heads<config::step_keys, config::key_size>;
using ValueTile = Heads<config::step_keys, config::value_size>;
using WarpScores = WarpAccumulators<warp_rows / 16, warp_keys / 16>;
using Sums = WarpAccumulators<warp_rows / 16, ValueTile::squares>;

/// What is known of one query's scores: the highest, and the sum of the weights that were taken relative to it.
struct Softmax {
  f32 top = math::lowest<f32>();
  f32 total = 0;

  /// The difference comes first, because a mask of -3.4e38 would overflow in any other unit.
  f32 weight_of(f32 score) const {
    constexpr f32 log2_of_e = 1.44269504f;
    return math::power_of_two((score - (top == math::lowest<f32>() ? 0 : top)) * log2_of_e);
  }

  /// Returns the factor by which all earlier weights shrink.
  f32 raise_to(f32 score) {
    const f32 old_top = top;
    top = math::maximum(top, score);
    const f32 factor = weight_of(old_top);
    total *= factor;
    return factor;
  }
};

/// Combines the values of the four lanes that share a row.
inline f32 over_row(f32 value, f32 (&combine)(f32, f32)) {
  value = combine(value, __shfl_xor_sync(full_mask, value, 1));
  return combine(value, __shfl_xor_sync(full_mask, value, 2));
}

/// The masks and whatever else the score's Expr reads, for the elements of WarpScores that this lane holds.
class Masks {
 public:
  Masks(const Arguments& args, Index batch, Index row, Index key) : args_(args), corner_{batch, row, key} {
    WarpScores::for_each_element([&](int i, int j) { inputs_[i][j] = Scores::read(args, point(i, j), 1); });
  }

  void apply(WarpScores& scores) const {
    WarpScores::for_each_element([&](int i, int j) {
      const f32 score = Scores::value(args_, point(i, j), inputs_[i][j], Lanes<f32, 1>{scores.at(i, j)})[0];
      scores.at(i, j) = config::has_whole_steps || key_of(j) < args_.n ? score : math::lowest<f32>();
    });
  }

 private:
  Index key_of(int j) const { return corner_[2] + WarpScores::column_of(j); }

  Point point(int i, int j) const {
    return {corner_[0], smaller(corner_[1] + WarpScores::row_of(i), args_.m - 1),
            config::has_whole_steps ? key_of(j) : smaller(key_of(j), args_.n - 1)};
  }

  const Arguments& args_;
  Point corner_;
  Scores::Inputs inputs_[WarpScores::lane_rows][WarpScores::lane_columns];
};

inline WarpScores multiply_queries(u32 queries, int row, u32 keys, int key) {
  WarpScores scores;
#pragma unroll
  for (int square = 0; square < KeyTile::squares; ++square) {
    Lanes<u32, 4> a[warp_rows / 16], b[warp_keys / 16];
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) a[i] = QueryTile::fragment<MmaOperand::a>(queries, row + i * 16, square);
#pragma unroll
    for (int j = 0; j < warp_keys / 16; ++j) b[j] = KeyTile::fragment<MmaOperand::b>(keys, key + j * 16, square);
    scores.multiply_add(a, b);
  }
  return scores;
}

/// Under a NaN guard only a row's total becomes NaN. Its sums stay finite, so that a final scale of 0 clears them.
inline f32 guarded(f32 weight) { return config::zeroes_nan_rows ? ::fmaxf(weight, 0.0f) : weight; }

/// Turns scores into weights. Each lane keeps the total of its own.
inline void weigh(WarpScores& scores, Softmax (&rows)[Sums::lane_rows], Sums& sums) {
#pragma unroll
  for (int i = 0; i < Sums::lane_rows; ++i) {
    f32 top = scores.at(i, 0);
#pragma unroll
    for (int j = 1; j < WarpScores::lane_columns; ++j) top = math::maximum(top, scores.at(i, j));
    sums.scale_row(i, guarded(rows[i].raise_to(over_row(top, math::maximum<f32>))));
#pragma unroll
    for (int j = 0; j < WarpScores::lane_columns; ++j) {
      const f32 weight = rows[i].weight_of(scores.at(i, j));
      rows[i].total += weight;
      scores.at(i, j) = guarded(weight);
    }
  }
}

inline void add_values(Sums& sums, const WarpScores& weights, u32 values, int key) {
#pragma unroll
  for (int square = 0; square < warp_keys / 16; ++square) {
    Lanes<u32, 4> a[warp_rows / 16], b[ValueTile::squares];
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) a[i] = weights.as_fragment<Element>(i, square);
#pragma unroll
    for (int j = 0; j < ValueTile::squares; ++j)
      b[j] = ValueTile::fragment<MmaOperand::b, true>(values, key + square * 16, j);
    sums.multiply_add(a, b);
  }
}

/// Scales the sums so that those of all parts add up to the result. `shared` has room for each part's rows.
inline void normalise(Sums& sums, Softmax (&rows)[Sums::lane_rows], Softmax* shared, int row, int part) {
#pragma unroll
  for (int i = 0; i < Sums::lane_rows; ++i) {
    rows[i].total = over_row(rows[i].total, math::add<f32>);
    if (config::parts > 1 && lane_id() % 4 == 0) shared[part * config::tile_m + row + Sums::row_of(i)] = rows[i];
  }
  if constexpr (config::parts > 1) __syncthreads();
#pragma unroll
  for (int i = 0; i < Sums::lane_rows; ++i) {
    Softmax all = config::parts > 1 ? Softmax{} : rows[i];
#pragma unroll
    for (int other = 0; config::parts > 1 && other < config::parts; ++other) {
      const Softmax theirs = shared[other * config::tile_m + row + Sums::row_of(i)];
      all.raise_to(theirs.top);
      all.total += theirs.total * all.weight_of(theirs.top);
    }
    const bool is_zeroed = config::zeroes_nan_rows ? !(all.total > 0) : config::zeroes_masked_rows && all.total == 0;
    sums.scale_row(i, is_zeroed ? 0 : math::divide_approx(all.weight_of(rows[i].top), all.total));
  }
}

extern "C" __global__ void __launch_bounds__(threads) attention(const __grid_constant__ Arguments args) {
  __builtin_assume(threadIdx.x < threads);
  const Division tile = divide(blockIdx.x, args.tiles_in_batch);
  const Index batch = tile.quotient;
  const Index first_row = tile.remainder * config::tile_m;
  const int row = warp_id() / config::parts * warp_rows;
  const int part = warp_id() % config::parts;
  const u32 queries = shared_address(shared_memory);
  const auto keys_of = [&](Index step) {
    return queries + QueryTile::bytes + u32(step % 2) * (KeyTile::bytes + ValueTile::bytes);
  };
  const auto load_step = [&](Index step) {
    KeyTile::load<Keys>(args, keys_of(step), batch, step * config::step_keys, args.n);
    ValueTile::load<Values>(args, keys_of(step) + KeyTile::bytes, batch, step * config::step_keys, args.n);
    cp_async_commit();
  };

  pdl_wait();
  QueryTile::load<Queries>(args, queries, batch, first_row, args.m);
  load_step(0);
  Sums sums;
  Softmax rows[Sums::lane_rows];
#pragma unroll 1
  for (Index step = 0; step < args.steps; ++step) {
    const Masks masks{args, batch, first_row + row, step * config::step_keys + part * warp_keys};
    cp_async_wait<0>();
    __syncthreads();
    if (step + 1 < args.steps) load_step(step + 1);
    WarpScores scores = multiply_queries(queries, row, keys_of(step), part * warp_keys);
    masks.apply(scores);
    weigh(scores, rows, sums);
    add_values(sums, scores, keys_of(step) + KeyTile::bytes, part * warp_keys);
  }

  const auto locate = [&](int down, int across) {
    return Target{{batch, first_row + down, across}, first_row + down < args.m ? config::value_size - across : 0};
  };
  TileEpilogue<config::tile_m, ValueTile::squares * 16, threads, config::parts, decltype(locate)> writer{args, locate};
  static_assert(decltype(writer)::bytes + config::parts * config::tile_m * sizeof(Softmax) == config::closing_bytes);
  f32* const tile_sums = reinterpret_cast<f32*>(shared_memory);
  __syncthreads();
  normalise(sums, rows, reinterpret_cast<Softmax*>(shared_memory + decltype(writer)::bytes), row, part);
  sums.for_each_pair([&](int down, int across, f32 first, f32 second) {
    writer.deposit(tile_sums, part * config::tile_m + row + down, across, first, second);
  });
  __syncthreads();
  writer.write(tile_sums);
}
