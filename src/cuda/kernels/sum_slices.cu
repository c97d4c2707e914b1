// Ends a product whose k was cut into slices: adds their sums in order, and evaluates the outputs. A thread owns a
// vector of columns.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) sum_slices(const __grid_constant__ Arguments args) {
  const auto [row, vector] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, args.vectors_in_row);
  const Index column = vector * Outputs::width;
  await_previous_kernel();
  if (row >= args.rows) return;

  Lanes<config::Sum, Outputs::width> sums{};
#pragma unroll 16
  for (Index slice = 0; slice < args.slices; ++slice) {
    const auto part =
        Pack<config::Sum, Outputs::width>::load(args.sums + (slice * args.rows + row) * args.pitch + column);
#pragma unroll
    for (int lane = 0; lane < Outputs::width; ++lane) sums[lane] = math::add(sums[lane], part[lane]);
  }
  finish<Outputs>(args, {row, column}, args.columns - column, sums);
}
