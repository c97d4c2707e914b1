#include "backend/backend.hpp"

#include <algorithm>

#include "problem/cost.hpp"

namespace baton {

double floor_seconds(const Problem& problem, const Performance& performance) {
  const Cost cost = cost_of(problem);
  const double moving = cost.bytes / performance.bandwidth;
  if (cost.product_operations == 0) return moving;

  const DType dtype = sources_of(problem).front()->dtype();
  double rate = performance.product_rate(dtype);
  if (dtype == DType::f32 && problem.precision != Precision::f32) rate = std::max(rate, performance.tf32_rate);
  return std::max(moving, cost.product_operations / rate);
}

}  // namespace baton
