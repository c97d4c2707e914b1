#include "cuda/routes/fast_math.hpp"

#include <algorithm>
#include <cmath>

#include "problem/quantising.hpp"

namespace baton::cuda {
namespace {

bool is_narrow(const Output& output) {
  const Expr& value = output.value;
  if (value.op() == Op::cast && quantising_to_bytes(value.arguments().front())) return true;
  return is_floating(output.operand.dtype) && size_of(output.operand.dtype) <= 2;
}

bool is_product(const Problem& problem) { return problem.as<Matmul>() != nullptr || problem.as<Conv>() != nullptr; }
bool is_integer_product(const Problem& problem) { return is_product(problem) && !is_floating(result_type(problem)); }

/// A tie between two numbers of fp8 is common, and ONNX defines how QuantizeLinear rounds it.
bool rounds_to_fp8(const Problem& problem) {
  const auto is_fp8 = [](DType dtype) { return is_floating(dtype) && size_of(dtype) == 1; };
  bool rounds = std::ranges::any_of(problem.outputs, [&](const Output& one) { return is_fp8(one.operand.dtype); });
  for_each_node(all_values(problem),
                [&](const Expr& node) { rounds |= node.op() == Op::cast && is_fp8(node.dtype()); });
  return rounds;
}

/// Whether a floating value goes into a discontinuous function, where its last bit matters, as in `floor(6 / 3)`.
bool has_steps(const Problem& problem) {
  constexpr std::array stepping{Op::floor, Op::ceil, Op::round, Op::remainder};
  const std::vector<Expr> values = all_values(problem);
  // A division that is left in front of quantising must be exact.
  const auto divides = [](const Expr& value) {
    bool is_so = false;
    for_each_node(value, [&](const Expr& node) {
      is_so |= node.op() == Op::round && node.arguments().front().op() == Op::divide;
    });
    return is_so;
  };
  const bool tolerates_codes = is_integer_product(problem) && std::ranges::none_of(values, divides);
  const std::vector<const void*> exempt = tolerates_codes ? quantising_nodes(values) : std::vector<const void*>{};
  bool has_step = false;
  for_each_node(values, [&](const Expr& node) {
    const bool takes_float = !node.arguments().empty() && is_floating(node.arguments().front().dtype());
    has_step |= takes_float && (!is_floating(node.dtype()) || std::ranges::count(stepping, node.op()) > 0) &&
                std::ranges::count(exempt, node.identity()) == 0;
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

/// If value `number` is `exp(y) + 1`, the number of the `exp`.
std::optional<int> exp_plus_one(const Listing& listing, int number) {
  const Instruction& sum = listing.instructions[number];
  if (sum.op != Op::add) return std::nullopt;
  for (const int side : {0, 1}) {
    const Instruction& other = listing.instructions[sum.arguments[1 - side]];
    if (listing.instructions[sum.arguments[side]].op == Op::exp && other.op == Op::constant && other.value.real() == 1)
      return sum.arguments[side];
  }
  return std::nullopt;
}

/// The argument of an addition that is a product which nothing else uses.
std::optional<int> product_to_contract(const Listing& listing, const Instruction& sum) {
  for (const int side : {1, 0}) {
    const int number = sum.arguments[side];
    auto uses = std::ranges::count(listing.roots, number);
    for (const Instruction& user : listing.instructions) uses += std::ranges::count(user.arguments, number);
    if (listing.instructions[number].op == Op::multiply && uses == 1) return side;
  }
  return std::nullopt;
}

bool is_integer_result(const Instruction& instruction) {
  return instruction.op == Op::result && !is_floating(instruction.dtype);
}

}  // namespace

FastMath fast_math_of(const Problem& problem) {
  const auto* recurrence = problem.as<Recurrence>();
  const bool are_narrow = std::ranges::all_of(problem.outputs, is_narrow) ||
                          (recurrence != nullptr && is_16_bit(recurrence->weights.dtype()));
  if ((!are_narrow && !is_integer_product(problem)) || has_steps(problem)) return FastMath::none;
  if (!is_product(problem) && rounds_to_fp8(problem)) return FastMath::none;
  return are_narrow ? FastMath::approximation : FastMath::contraction;
}

bool may_gain_from_fast_math(const Listing& listing) {
  return std::ranges::any_of(listing.instructions, [](const Instruction& instruction) {
    const bool is_costly = instruction.op == Op::divide || instruction.op == Op::erf || instruction.op == Op::power;
    return (is_costly && instruction.dtype == DType::f32) || is_integer_result(instruction);
  });
}

void use_fast_math(Listing& listing, std::vector<std::string_view>& functions, FastMath allowed) {
  if (allowed == FastMath::none) return;
  const int count = static_cast<int>(listing.instructions.size());
  functions.resize(count);
  for (int number = 0; number < count && allowed == FastMath::approximation; ++number) {
    const Instruction& instruction = listing.instructions[number];
    if (instruction.dtype != DType::f32) continue;
    if (instruction.op == Op::divide) {
      const std::optional<int> exp = exp_plus_one(listing, instruction.arguments[1]);
      functions[number] = exp ? "divide_for_sigmoid" : "divide_approx";
      if (exp && only_meets_one(listing, *exp)) functions[*exp] = "exp_for_sigmoid";
    }
    if (instruction.op == Op::power) functions[number] = "power_approx";
    if (instruction.op == Op::erf && only_meets_one(listing, number)) functions[number] = "erf_for_gelu";
  }
  if (std::ranges::none_of(listing.instructions, is_integer_result)) return;
  for (int number = 0; number < count; ++number) {
    Instruction& sum = listing.instructions[number];
    const auto side = sum.op == Op::add && sum.dtype == DType::f32 ? product_to_contract(listing, sum) : std::nullopt;
    if (!side) continue;
    const BasicDims<int> factors = listing.instructions[sum.arguments[*side]].arguments;
    sum.arguments = {factors[0], factors[1], sum.arguments[1 - *side]};
    functions[number] = "multiply_add";
  }
}

}  // namespace baton::cuda
