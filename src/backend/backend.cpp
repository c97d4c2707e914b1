#include "backend/backend.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/chain.hpp"
#include "problem/cost.hpp"

namespace baton {

std::shared_ptr<const CompiledKernel> Backend::compile(const std::string& /*source*/, const std::string& entry) {
  fail<Unsupported>("kernel {}: {} compiles no source", in_quotes(entry), description().id);
}

void Backend::parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  for (int64_t i = 0; i < count; ++i) body(i);
}

double floor_seconds(const Problem& problem, const Performance& performance) {
  const Cost cost = cost_of(problem);
  const double moving = cost.bytes / performance.bandwidth;
  if (cost.product_operations == 0) return moving;

  const auto operand_type = [](const Problem& product) { return sources_of(product).front()->dtype(); };
  const DType dtype = problem.as<Chain>() != nullptr ? operand_type(core_of(problem)) : operand_type(problem);
  double rate = performance.product_rate(dtype);
  if (dtype == DType::f32 && problem.precision != Precision::f32) rate = std::max(rate, performance.tf32_rate);
  // A transposed convolution need not multiply the zeros between its pixels.
  if (const auto* conv = problem.as<Conv>())
    rate *= static_cast<double>(conv->image_dilation[0] * conv->image_dilation[1]);
  return std::max(moving, cost.product_operations / rate);
}

bool uses_f64(const Problem& problem) {
  const auto is_f64 = [](const auto& typed) { return typed.dtype == DType::f64; };
  return std::ranges::any_of(problem.inputs, is_f64) ||
         std::ranges::any_of(problem.outputs, is_f64, &Output::operand) ||
         std::ranges::any_of(flatten(all_values(problem)).instructions, is_f64);
}

}  // namespace baton
