// A prefix scan in two launches. A team owns one chunk of a row: a warp if the row is contiguous, and else a thread.
// The first launch writes each chunk's total. In the second, a team accumulates the totals before its own chunk and
// then walks that chunk. With no more chunks than each has elements, the work is linear. One chunk needs one launch.
#include "generated.cuh"

using Value = Compute<config::Element>;

inline Value identity() {
  if constexpr (config::is_log_sum_exp) return math::lowest<Value>();
  return config::is_product ? 1 : 0;
}

template <class T>
T accumulate(T x, T y) {
  if constexpr (config::is_log_sum_exp) {
    return x == y ? x + T(0.6931471805599453) : math::maximum(x, y) + math::log1p(math::exp(-math::abs(x - y)));
  } else {
    return config::is_product ? math::multiply(x, y) : math::add(x, y);
  }
}

constexpr int team = config::team;

/// Accumulates the values of the team's members up to this one.
inline Value scan_team(Value value) {
#pragma unroll
  for (int distance = 1; distance < team; distance *= 2) {
    const Value earlier = __shfl_up_sync(full_mask, value, distance);
    if (lane_id() >= distance) value = accumulate(earlier, value);
  }
  return value;
}

inline Value of_last_member(Value value) { return team > 1 ? __shfl_sync(full_mask, value, team - 1) : value; }

inline Value of_previous_member(Value value) {
  const Value previous = team > 1 ? __shfl_up_sync(full_mask, value, 1) : value;
  return threadIdx.x % team > 0 ? previous : identity();
}

/// Loads that are in flight together. Each store would otherwise hold up the next load.
constexpr int batch = team > 1 ? 8 : 16;

extern "C" __global__ void __launch_bounds__(config::threads) scan(const __grid_constant__ Arguments args) {
  const auto [number, member] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, team);
  const auto [chunk, row] = divide(number, args.rows_divisor);
  pdl_wait();
  if (chunk >= args.chunks) return;
  const auto point = [&, row = row](Index i) { return Point{row, config::reverse ? args.length - 1 - i : i}; };

  Value before = identity();
#pragma unroll batch
  for (Index i = member; i < (args.writes_totals ? 0 : chunk); i += team)
    before = accumulate(before, args.totals[i * args.rows + row]);
  before = of_last_member(scan_team(before));

  Value own = identity();
  const Index end = smaller((chunk + 1) * args.chunk_length, args.length);
  for (Index first = chunk * args.chunk_length; first < end; first += batch * team) {
    Value values[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i)
      values[i] = values_of<Values>(args, point(smaller(first + i * team + member, end - 1)))[0];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * team >= end) break;
      const Index position = first + i * team + member;
      const Value scanned = scan_team(position < end ? values[i] : identity());
      const Value partial = accumulate(own, config::exclusive ? of_previous_member(scanned) : scanned);
      if (!args.writes_totals && position < end)
        finish<Outputs>(args, point(position), 1, Lanes<Value, 1>{accumulate(before, partial)});
      own = accumulate(own, of_last_member(scanned));
    }
  }
  if (args.writes_totals && member == 0) args.totals[chunk * args.rows + row] = own;
}
