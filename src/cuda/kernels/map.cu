// An elementwise kernel over [rows, columns], where a row stands for all axes but the last. A thread owns a few vectors
// of columns, and loads them all before it computes any. Neighbouring threads take neighbouring vectors. If an input is
// transposed, they instead take the same vector of `config::band` neighbouring rows, so that both loads and stores fill
// whole 32-byte sectors.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) map(const __grid_constant__ Arguments args) {
  Point points[config::vectors];
  bool is_inside[config::vectors];
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    const Index item = (Index(blockIdx.x) * config::vectors + i) * config::threads + threadIdx.x;
    const auto [run, row_in_band] = divide(item, config::band);
    const auto [band, vector] = divide(run, args.vectors_in_row);
    // A row past the end repeats the last, so that there is no branch between the loads.
    const Index row = band * config::band + row_in_band;
    is_inside[i] = row < args.rows;
    points[i] = {smaller(row, args.rows - 1), vector * Outputs::width};
  }
  pdl_wait();
  if (!is_inside[0] && config::vectors == 1) return;
  Outputs::Inputs inputs[config::vectors];
  Outputs::Values values[config::vectors];
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) inputs[i] = Outputs::read(args, points[i], args.columns - points[i][1]);
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) values[i] = Outputs::evaluate(args, points[i], inputs[i], NoResults{});
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    if (is_inside[i]) Outputs::write(args, points[i], args.columns - points[i][1], values[i]);
  }
}
