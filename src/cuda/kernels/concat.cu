// A concatenation of matrices along their rows. A thread finds the part that holds its vector, and copies the bits.
// Only a vector that straddles two parts is put together lane by lane.
#include "generated.cuh"

using Vector = Pack<config::Element, config::width>;

inline Vector vector_at(const Arguments& args, Index row, Index column) {
  Vector vector{};
  const Part part = part_at(args, row, column);
  if (config::width == 1 || part.number == part_at(args, row, column + config::width - 1).number) {
    vector.gather<true>(0, true, part.row, column - part.first, part.columns, 1);
    return vector;
  }
#pragma unroll
  for (int lane = 0; lane < config::width; ++lane) {
    const Part own = part_at(args, row, column + lane);
    Pack<config::Element, 1> element;
    element.gather<true>(0, true, own.row, column + lane - own.first, own.columns, 1);
    vector.set_bits(lane, element.bits(0));
  }
  return vector;
}

extern "C" __global__ void __launch_bounds__(config::threads) concat(const __grid_constant__ Arguments args) {
  Division places[config::vectors];
  Vector vectors[config::vectors];
  pdl_wait();
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    places[i] = divide((Index(blockIdx.x) * config::vectors + i) * config::threads + threadIdx.x, args.vectors_in_row);
    if (places[i].quotient < args.rows)
      vectors[i] = vector_at(args, places[i].quotient, places[i].remainder * config::width);
  }
#pragma unroll
  for (int i = 0; i < config::vectors; ++i) {
    const Index row = places[i].quotient;
    const Index column = places[i].remainder * config::width;
    if (row < args.rows) vectors[i].store<true>(args.output + row * args.pitch + column, 1, args.columns - column);
  }
}
