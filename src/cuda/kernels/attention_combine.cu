// Ends an Attention with split-KV: adds the splits' weighted values, each rescaled to the row's maximum, divides by the
// sum of the weights, and evaluates the outputs. Four neighbouring lanes share the splits of one vector of columns.
#include "online_softmax.cuh"

constexpr int quad_size = 4;

/// A lane starts the loads of this many splits together, since the kernel is bound by their latency.
constexpr int splits_in_flight = 8;

extern "C" __global__ void __launch_bounds__(config::threads)
    attention_combine(const __grid_constant__ Arguments args) {
  using Vector = Lanes<f32, Outputs::width>;
  const auto [own_row, vector] =
      divide(Index(blockIdx.x) * (config::threads / quad_size) + threadIdx.x / quad_size, config::vectors_in_row);
  // Lanes past the end still take part in the shuffles.
  const Index row = smaller(own_row, args.rows - 1);
  const Index column = vector * Outputs::width;
  pdl_wait();

  SoftmaxRow all;
  Vector total{};
#pragma unroll 1
  for (Index first = threadIdx.x % quad_size; first < args.splits; first += quad_size * splits_in_flight) {
    SoftmaxRow states[splits_in_flight];
    Vector values[splits_in_flight] = {};
#pragma unroll
    for (int i = 0; i < splits_in_flight; ++i) {
      const Index split = first + i * quad_size;
      if (split >= args.splits) continue;
      states[i] = reinterpret_cast<const SoftmaxRow*>(args.split_rows)[split * args.rows + row];
      values[i] = *reinterpret_cast<const Vector*>(args.partials + (split * args.rows + row) * config::pitch + column);
    }
    const SoftmaxRow loaded = SoftmaxRow::merged(states);
    const SoftmaxRow before = all;
    all.raise_to(loaded.max);
    all.sum += loaded.sum * all.relative_weight(loaded.max);
    const f32 shrinking = all.factor_for(before);
#pragma unroll
    for (int lane = 0; lane < Outputs::width; ++lane) {
      total[lane] *= shrinking;
#pragma unroll
      for (int i = 0; i < splits_in_flight; ++i) total[lane] += values[i][lane] * all.factor_for(states[i]);
    }
  }

  const SoftmaxRow own = all;
  all.raise_to(reduce_over_quad(all.max, math::maximum<f32>));
  all.sum = reduce_over_quad(all.sum, math::add<f32>);
  const f32 factor = all.factor_for(own);
#pragma unroll
  for (int lane = 0; lane < Outputs::width; ++lane)
    total[lane] = reduce_over_quad(total[lane] * factor, math::add<f32>) * all.normalised(1);
  if (own_row < args.rows && threadIdx.x % quad_size == 0)
    finish<Outputs>(args, {row, column}, config::value_size - column, total);
}
