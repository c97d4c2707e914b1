#include "cuda/routes/repacking.hpp"

#include "problem/chain.hpp"

namespace baton::cuda {
namespace {

constexpr int64_t widest_depthwise_group = 8;

bool is_shared(const Problem& problem, const Source& source) {
  const std::optional<int> input = plain_input(source);
  return input && problem.inputs[*input].shared_by_shapes;
}

std::optional<Repacking> filter_format(const Gpu& gpu, const Problem& problem, const Conv& conv) {
  const bool is_depthwise = conv.groups > 1 && problem.shape.back() == conv.image.shape.back() &&
                            conv.filter.shape.back() <= widest_depthwise_group;
  return is_depthwise ? filter_by_tap(problem) : stem_filter(gpu, problem);
}

}  // namespace

void Repacking::apply_to(Problem& problem) const {
  Operand& operand = problem.inputs[input];
  operand.shape = seen.shape;
  operand.strides = seen.strides;
  operand.alignment = full_alignment;
}

std::vector<Repacking> shared_formats(const Gpu& gpu, const Problem& problem) {
  if (std::ranges::none_of(problem.inputs, &Operand::shared_by_shapes)) return {};
  if (problem.as<Chain>() != nullptr) return shared_formats(gpu, core_of(problem));

  std::vector<Repacking> formats;
  const auto add = [&](std::optional<Repacking> format) {
    if (format) formats.push_back(std::move(*format));
  };
  if (const auto* matmul = problem.as<Matmul>()) {
    if (is_shared(problem, matmul->a)) add(k_major_copy(gpu, problem, 0));
    if (is_shared(problem, matmul->b)) add(k_major_copy(gpu, problem, 1));
  } else if (const auto* conv = problem.as<Conv>(); conv != nullptr && is_shared(problem, conv->filter)) {
    add(filter_format(gpu, problem, *conv));
  }
  return formats;
}

}  // namespace baton::cuda
