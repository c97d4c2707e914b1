// Flash attention on the warp-level tensor-core instructions, in the manner of FlashAttention-2. A block owns a tile of
// queries and loops over the key tiles, copying the next while it works on this one. A warp multiplies some of the
// queries with its share of the tile's keys, takes the online softmax in its registers, and adds the weighted values to
// its accumulators. Where `warps_n` warps share the keys, they agree on each row's maximum at the end, and are added.
#include "attention_scores.cuh"
#include "epilogue.cuh"
#include "online_softmax.cuh"
#include "warp_mma.cuh"

using Element = config::ElementA;
constexpr int chunk = chunk_bytes / sizeof(Element);
constexpr int threads = config::warps_m * config::warps_n * warp_size;
constexpr int warp_rows = config::tile_m / config::warps_m;
constexpr int warp_keys = config::tile_n / config::warps_n;

/// `rows` queries, keys or values of `size` elements in shared memory, padded with zeros to whole fragments of 16
/// by 16.
template <int rows, int size>
struct PaddedTile {
  static constexpr int slices = ceil_div(size, 16);
  static constexpr int chunks = slices * 2;
  /// The odd chunk puts any eight chunks that lie above each other in different banks.
  static constexpr int pitch = (chunks + 1) * chunk_bytes;
  static constexpr int bytes = rows * pitch;

  /// Starts to copy from row `first` on, of the `count` that there are. `address_of(row, column)` finds an element.
  static void load(u32 place, Index first, Index count, const auto& address_of) {
#pragma unroll
    for (int i = 0; i < ceil_div(rows * chunks, threads); ++i) {
      const u32 item = threadIdx.x + i * threads;
      const int row = item / chunks;
      const int column = item % chunks * chunk;
      if (rows * chunks % threads != 0 && row >= rows) break;
      const bool is_inside = first + row < count && column < size;
      cp_async(place + row * pitch + column * sizeof(Element),
               address_of(is_inside ? first + row : 0, is_inside ? column : 0),
               is_inside ? smaller(size - column, chunk) * sizeof(Element) : 0);
    }
  }

  /// Sixteen rows from `row` on, by one slice of 16 columns. Values are summed down their rows, so they are transposed.
  template <MmaOperand operand, bool transposed = false>
  static Lanes<u32, 4> fragment(u32 place, int row, int slice) {
    const FragmentPlace part = fragment_place<operand>();
    const u32 down = row + (transposed ? part.chunk : part.lines) * 8 + lane_id() % 8;
    const u32 across = slice * 2 + (transposed ? part.lines : part.chunk);
    return ldmatrix<transposed>(place + down * pitch + across * chunk_bytes);
  }
};

using Queries = PaddedTile<config::tile_m, config::key_size>;
using Keys = PaddedTile<config::tile_n, config::key_size>;
using Values = PaddedTile<config::tile_n, config::value_size>;
using Scores = WarpAccumulators<warp_rows / 16, warp_keys / 16>;
using WeightedValues = WarpAccumulators<warp_rows / 16, Values::slices>;
using Softmax = OnlineSoftmax<Scores, config::has_lazy_softmax>;

inline Scores multiply_keys(u32 queries, int row, u32 keys, int key) {
  Scores scores;
#pragma unroll
  for (int slice = 0; slice < Keys::slices; ++slice) {
    Lanes<u32, 4> a[warp_rows / 16], b[warp_keys / 16];
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) a[i] = Queries::fragment<MmaOperand::a>(queries, row + i * 16, slice);
#pragma unroll
    for (int j = 0; j < warp_keys / 16; ++j) b[j] = Keys::fragment<MmaOperand::b>(keys, key + j * 16, slice);
    scores.multiply_add(a, b);
  }
  return scores;
}

inline void multiply_values(WeightedValues& weighted_values, const Scores& weights, u32 values, int key) {
#pragma unroll
  for (int slice = 0; slice < warp_keys / 16; ++slice) {
    Lanes<u32, 4> a[warp_rows / 16], b[Values::slices];
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) a[i] = weights.as_fragment<Element>(i, slice);
#pragma unroll
    for (int j = 0; j < Values::slices; ++j) b[j] = Values::fragment<MmaOperand::b, true>(values, key + slice * 16, j);
    weighted_values.multiply_add(a, b);
  }
}

/// Scales the weighted values so that those of the warps which share the keys add up to the result. `shared` has room
/// for each such warp's rows. This warp's start at `row` of the tile, and at `corner` of the outputs.
inline void finish_rows(const Arguments& args, WeightedValues& weighted_values, const Softmax& softmax,
                        SoftmaxRow* shared, Point corner, int row, int share) {
  constexpr bool is_shared = config::warps_n > 1;
  const bool leads_quad = lane_id() % 4 == 0;
  SoftmaxRow own[Scores::lane_rows];
#pragma unroll
  for (int i = 0; i < Scores::lane_rows; ++i) {
    own[i] = softmax.whole_row(i);
    if (is_shared && leads_quad) shared[share * config::tile_m + row + Scores::row_of(i)] = own[i];
  }
  if constexpr (is_shared) __syncthreads();
#pragma unroll
  for (int i = 0; i < Scores::lane_rows; ++i) {
    SoftmaxRow shares[config::warps_n];
#pragma unroll
    for (int other = 0; other < config::warps_n; ++other)
      shares[other] = is_shared ? shared[other * config::tile_m + row + Scores::row_of(i)] : own[i];
    const SoftmaxRow all = is_shared ? SoftmaxRow::merged(shares) : own[i];
    const f32 weight = is_shared ? all.weight_of(own[i].max) : 1;
    const Point at{corner[0], corner[1] + Scores::row_of(i)};
    weighted_values.scale_row(i, finish_row(args, all, weight, at, leads_quad && share == 0));
  }
}

/// While the previous kernel still runs, this takes the misses in the constant cache and the TLB that would otherwise
/// delay the first loads. A prefetch into the L2 cache can't leave stale data.
inline void warm_up(const Arguments& args, const QueryTile& tile) {
  const auto prefetch = [](const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); };
  prefetch(QuerySource::address(args, {tile.batch, tile.first_row}));
  prefetch(KeySource::address(args, {tile.batch}));
  prefetch(ValueSource::address(args, {tile.batch}));
  prefetch(Outputs::output0(args, {tile.output_batch(args), tile.first_row}));
}

extern "C" __global__ void __launch_bounds__(threads) attention(const __grid_constant__ Arguments args) {
  __builtin_assume(threadIdx.x < threads);
  const QueryTile tile = query_tile_at(args, blockIdx.x);
  const int row = warp_id() / config::warps_n * warp_rows;
  const int share = warp_id() % config::warps_n;
  const u32 queries = shared_address(shared_memory);
  const auto keys_in = [&](u32 stage) { return queries + Queries::bytes + stage * (Keys::bytes + Values::bytes); };
  // Packed heads share their keys and values, so those of the first serve.
  const auto load_keys = [&](Index key_tile, u32 stage) {
    Keys::load(keys_in(stage), key_tile * config::tile_n, args.n,
               [&](Index key, Index column) { return KeySource::address(args, {tile.batch, 0, column, key}); });
    Values::load(keys_in(stage) + Keys::bytes, key_tile * config::tile_n, args.n,
                 [&](Index key, Index column) { return ValueSource::address(args, {tile.batch, 0, key, column}); });
    cp_async_commit();
  };

  warm_up(args, tile);
  pdl_wait();
  Queries::load(queries, tile.first_row, args.m,
                [&](Index query, Index column) { return QuerySource::address(args, {tile.batch, query, column}); });
  const KeyTiles keys = key_tiles_of(args, tile);
  load_keys(keys.visited.begin, 0);
  WeightedValues weighted_values;
  Softmax softmax;
  u32 stage = 0;
#pragma unroll 1
  for (Index key_tile = keys.visited.begin; key_tile < keys.visited.end; ++key_tile, stage ^= 1) {
    const Point corner{tile.batch, tile.first_row + row, key_tile * config::tile_n + share * warp_keys};
    const ScorePath path{keys.unmasked.contains(key_tile), keys.has_mask_bits};
    ScoreFunction<Score, Scores> score{args, corner};
    if (path.is_general()) score.load();
    cp_async_wait<0>();
    __syncthreads();
    if (key_tile + 1 < keys.visited.end) load_keys(key_tile + 1, stage ^ 1);
    Scores scores = multiply_keys(queries, row, keys_in(stage), share * warp_keys);
    path.apply(args, corner, scores, [&] { score.apply(scores); });
    if (softmax.update(scores, path.is_general() ? 1 : keys.scale)) softmax.rescale(weighted_values);
    multiply_values(weighted_values, scores, keys_in(stage) + Keys::bytes, share * warp_keys);
  }

  const Index batch = tile.output_batch(args);
  const auto locate = [&](int down, int across) {
    const Index query = tile.first_row + down;
    return Target{{batch, query, across}, query < args.m ? config::value_size - across : 0};
  };
  using Epilogue = TileEpilogue<config::tile_m, Values::slices * 16, threads, config::warps_n, decltype(locate)>;
  static_assert(Epilogue::bytes + config::warps_n * config::tile_m * sizeof(SoftmaxRow) == config::epilogue_bytes);
  Epilogue epilogue{args, locate};
  f32* const partials = reinterpret_cast<f32*>(shared_memory);
  __syncthreads();
  finish_rows(args, weighted_values, softmax, reinterpret_cast<SoftmaxRow*>(shared_memory + Epilogue::bytes),
              {batch, tile.first_row + row}, row, share);
  weighted_values.for_each_pair([&](int down, int across, f32 first, f32 second) {
    epilogue.deposit(partials, share * config::tile_m + row + down, across, first, second);
  });
  __syncthreads();
  epilogue.write(partials);
}
