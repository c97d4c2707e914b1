// Attention for a decoder's step: one block for each query, without tensor cores. Over a few hundred keys a tiled
// kernel is bound by its latency, as its keys pass through shared memory one tile after another. Here they go straight
// into registers, and the loads of a whole round of keys and values are in flight at once.
//
// A team of lanes shares a key, with one vector of its head each. A team keeps an online softmax of its own keys, and
// the teams are merged at the end.
#include "online_softmax.cuh"

using namespace config;

constexpr int width = chunk_bytes / sizeof(Element);
constexpr int warps = threads / warp_size;
constexpr int teams = threads / team;

using Vector = Pack<Element, width>;

/// Combines the values of the lanes whose numbers differ only in the bits from `first` up to `end`.
template <int first, int end>
f32 over_lanes(f32 value, f32 (&combine)(f32, f32)) {
#pragma unroll
  for (int mask = first; mask < end; mask *= 2) value = combine(value, __shfl_xor_sync(full_mask, value, mask));
  return value;
}

/// The keys and values that a lane has in flight.
struct Round {
  Vector keys[keys_of_team] = {};
  Vector values[keys_of_team] = {};
  Score::Inputs masks[keys_of_team] = {};

  void load(const Arguments& args, Point query, Index first) {
#pragma unroll
    for (int i = 0; i < keys_of_team; ++i) {
      const Index key = first + i * teams;
      if (key >= args.n) continue;
      if (query[2] < key_size) keys[i] = Vector::load(KeySource::address(args, {query[0], query[2], key}));
      if (query[2] < value_size) values[i] = Vector::load(ValueSource::address(args, {query[0], key, query[2]}));
      masks[i] = Score::read(args, {query[0], query[1], key}, 1);
    }
  }
};

inline Vector query_at(const Arguments& args, Point at) {
  if (at[2] >= key_size) return {};
#ifdef BATON_LINK
  return computed_link<Element, width>(args, QuerySource::address(args, at));
#else
  return Vector::load(QuerySource::address(args, at));
#endif
}

extern "C" __global__ void __launch_bounds__(threads) attention_decode(const __grid_constant__ Arguments args) {
  const auto [batch, row] = divide(Index(blockIdx.x), args.row_divisor);
  const Point at{batch, row, Index(threadIdx.x % team * width)};
  const Index own_key = threadIdx.x / team;
  // A prefetch into the L2 cache can't leave stale data. The cache was last read a whole step ago.
  for (Index key = own_key; has_pdl && key < smaller(args.n, teams * keys_of_team) && at[2] == 0; key += teams) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(KeySource::address(args, {batch, 0, key})));
    asm volatile("prefetch.global.L2 [%0];" ::"l"(ValueSource::address(args, {batch, key, 0})));
  }
  pdl_trigger();
  pdl_wait(false);

  Round round;
  round.load(args, at, own_key);
  const Vector query = query_at(args, at);
  SoftmaxRow softmax;
  f32 total[width] = {};
#pragma unroll 1
  for (Index first = own_key; first - own_key < args.n; first += teams * keys_of_team) {
    if (first != own_key) round.load(args, at, first);
    f32 scores[keys_of_team];
    f32 highest = math::lowest<f32>();
#pragma unroll
    for (int i = 0; i < keys_of_team; ++i) {
      Lanes<f32, 1> product{};
#pragma unroll
      for (int lane = 0; lane < width; ++lane) product[0] = fmaf(query[lane], round.keys[i][lane], product[0]);
      product[0] = over_lanes<1, team>(product[0], math::add<f32>);
      const Index key = first + i * teams;
      scores[i] =
          key < args.n ? Score::value(args, {batch, row, key}, round.masks[i], product)[0] : math::lowest<f32>();
      highest = math::maximum(highest, scores[i]);
    }
    const SoftmaxRow before = softmax;
    softmax.raise_to(highest);
    f32 weights[keys_of_team];
#pragma unroll
    for (int i = 0; i < keys_of_team; ++i) {
      weights[i] = softmax.weight_of(scores[i]);
      softmax.sum += weights[i];
    }
    const f32 shrinking = softmax.factor_for(before);
#pragma unroll
    for (f32& sum : total) sum *= shrinking;
#pragma unroll
    for (int i = 0; i < keys_of_team; ++i) {
      if (first + i * teams >= args.n) continue;
      const f32 weight = weights[i] * softmax.inverse_divisor();
#pragma unroll
      for (int lane = 0; lane < width; ++lane) total[lane] = fmaf(weight, round.values[i][lane], total[lane]);
    }
  }

  __shared__ SoftmaxRow rows[warps];
  __shared__ f32 totals[warps][team * width];
  const SoftmaxRow own = softmax;
  softmax.raise_to(over_lanes<team, warp_size>(softmax.max, math::maximum<f32>));
  softmax.sum = over_lanes<team, warp_size>(softmax.sum, math::add<f32>);
  const f32 factor = softmax.factor_for(own);
  if (lane_id() == 0) rows[threadIdx.x / warp_size] = softmax;
#pragma unroll
  for (int lane = 0; lane < width; ++lane) {
    const f32 sum = over_lanes<team, warp_size>(total[lane] * factor, math::add<f32>);
    if (lane_id() < team) totals[threadIdx.x / warp_size][at[2] + lane] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= value_size) return;
  const SoftmaxRow all = SoftmaxRow::merged(rows);
  Lanes<f32, 1> result{};
#pragma unroll
  for (int warp = 0; warp < warps; ++warp)
    result[0] = fmaf(totals[warp][threadIdx.x], all.factor_for(rows[warp]), result[0]);
  result[0] *= all.normalised(1);
  finish<Outputs>(args, {batch, row, Index(threadIdx.x)}, 1, result);
}
