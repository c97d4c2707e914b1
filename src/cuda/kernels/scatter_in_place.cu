// A Scatter in place. No two updates go to one row, so a thread simply stores one element of one update.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) scatter_in_place(const __grid_constant__ Arguments args) {
  const Index element = Index(blockIdx.x) * config::threads + threadIdx.x;
  const auto [update, column] = divide(element, args.slice_divisor);
  pdl_wait();
  if (element >= args.elements) return;
  const auto value = values_of<Updates>(args, {element});
  const i64 row = values_of<Rows>(args, {update})[0];
  if (u64(row) < u64(args.rows)) finish<Outputs>(args, {Index(row) * args.slice_length + column}, 1, value);
}
