// An elementwise kernel over [batches, rows, columns] whose inputs include some for each column, such as a norm's
// statistics and weights. A thread owns one vector of columns in several rows, and loads those inputs just once.
#include "generated.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) map_rows(const __grid_constant__ Arguments args) {
  const auto [run, vector] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, args.vectors_in_row);
  const auto [batch, run_in_batch] = divide(run, args.runs_in_batch);
  const Index first_row = run_in_batch * config::rows;
  const Index column = vector * Outputs::width;
  const Index count = args.columns - column;
  pdl_wait();
  if (batch >= args.batches) return;

  // A row past the end repeats the last. With no branch between them, the compiler merges the loads that are alike.
  const auto point = [&](int i) { return Point{batch, smaller(first_row + i, args.rows - 1), column}; };
  Outputs::Inputs inputs[config::rows];
#pragma unroll
  for (int i = 0; i < config::rows; ++i) inputs[i] = Outputs::read(args, point(i), count);
#pragma unroll
  for (int i = 0; i < config::rows; ++i) {
    const Outputs::Values values = Outputs::evaluate(args, point(i), inputs[i], NoResults{});
    if (first_row + i < args.rows) Outputs::write(args, point(i), count, values);
  }
}
