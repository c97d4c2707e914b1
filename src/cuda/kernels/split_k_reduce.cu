// The second kernel of a split-K product. It adds the partial sums in a fixed order, so that the result is
// deterministic, and runs the epilogue. A thread owns a vector of columns.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) split_k_reduce(const __grid_constant__ Arguments args) {
  const auto [row, vector] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, args.vectors_in_row);
  const Index column = vector * Outputs::width;
  pdl_wait();
  if (row >= args.rows) return;

  Lanes<config::Accumulator, Outputs::width> partials{};
#pragma unroll 16
  for (Index slice = 0; slice < args.split_k; ++slice) {
    const auto part = Pack<config::Accumulator, Outputs::width>::load(args.partials +
                                                                      (slice * args.rows + row) * args.pitch + column);
#pragma unroll
    for (int lane = 0; lane < Outputs::width; ++lane) partials[lane] = math::add(partials[lane], part[lane]);
  }
  finish<Outputs>(args, {row, column}, args.columns - column, partials);
}
