// An elementwise kernel over [rows, columns], where a row stands for all axes but the last. A thread owns a few vectors
// of columns, and loads them all before it computes any. Neighbouring threads take neighbouring vectors. If an input is
// transposed, they instead take the same vector of `config::band` neighbouring rows, so that both loads and stores fill
// whole 32-byte sectors.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) map(const __grid_constant__ Arguments args) {
  Point points[config::vectors];
  Outputs::Inputs inputs[config::vectors];
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    const Index item = (Index(blockIdx.x) * config::vectors + i) * config::threads + threadIdx.x;
    const auto [run, row_in_band] = divide(item, config::band);
    const auto [band, vector] = divide(run, args.vectors_in_row);
    points[i] = {band * config::band + row_in_band, vector * Outputs::width};
  }
  pdl_wait();
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    if (points[i][0] < args.rows) inputs[i] = Outputs::read(args, points[i], args.columns - points[i][1]);
  }
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    const Point at = points[i];
    if (at[0] >= args.rows) continue;
    Outputs::write(args, at, args.columns - at[1], Outputs::evaluate(args, at, inputs[i], NoResults{}));
  }
}
