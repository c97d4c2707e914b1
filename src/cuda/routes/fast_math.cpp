#include "cuda/routes/fast_math.hpp"

#include <algorithm>
#include <cmath>

namespace baton::cuda {
namespace {

bool is_narrow_float(const Output& output) {
  return is_floating(output.operand.dtype) && size_of(output.operand.dtype) <= 2;
}

/// Whether a floating value goes into a discontinuous function, where its last bit matters, as in `floor(6 / 3)`.
bool has_steps(const Problem& problem) {
  constexpr std::array stepping{Op::floor, Op::ceil, Op::round, Op::remainder};
  bool has_step = false;
  for_each_node(all_values(problem), [&](const Expr& node) {
    const bool takes_float = !node.arguments().empty() && is_floating(node.arguments().front().dtype());
    has_step |= takes_float && (!is_floating(node.dtype()) || std::ranges::count(stepping, node.op()) > 0);
  });
  return has_step;
}

/// Whether value `number`, times `scale`, is only ever added to `scale`, perhaps after more scaling. That finds both `1
/// + erf(x)` and `0.5 + 0.5 * erf(x)`.
bool only_meets_one(const Listing& listing, int number, double scale = 1) {
  if (std::ranges::count(listing.roots, number) > 0) return false;
  for (int user = number + 1; user < std::ssize(listing.instructions); ++user) {
    const Instruction& use = listing.instructions[user];
    if (std::ranges::count(use.arguments, number) == 0) continue;
    const Instruction& other =
        listing.instructions[use.arguments[0] == number ? use.arguments.back() : use.arguments[0]];
    if (other.op != Op::constant) return false;
    const double value = other.value.real();
    const bool meets_one = (use.op == Op::add || use.op == Op::subtract) && std::abs(value) == std::abs(scale);
    if (!meets_one && !(use.op == Op::multiply && only_meets_one(listing, user, scale * value))) return false;
  }
  return true;
}

}  // namespace

bool allows_fast_math(const Problem& problem) {
  return std::ranges::all_of(problem.outputs, is_narrow_float) && !has_steps(problem);
}

std::vector<std::string_view> fast_math_functions(const Listing& listing) {
  std::vector<std::string_view> names;
  const auto replace = [&](int number, std::string_view name) {
    names.resize(listing.instructions.size());
    names[number] = name;
  };
  for (int number = 0; number < std::ssize(listing.instructions); ++number) {
    const Instruction& instruction = listing.instructions[number];
    if (compute_type(instruction.dtype) != DType::f32) continue;
    if (instruction.op == Op::divide) replace(number, "divide_approx");
    if (instruction.op == Op::erf && only_meets_one(listing, number)) replace(number, "erf_for_gelu");
  }
  return names;
}

}  // namespace baton::cuda
