#include "cpu/evaluator/activations.hpp"

#include <numbers>
#include <vector>

#include "core/lazy.hpp"
#include "problem/functions.hpp"

namespace baton::cpu {
namespace {

/// Each as an Expr of one read.
const std::vector<std::pair<Activation, Expr>>& activation_patterns() {
  return once([] {
    const Expr x = Expr::read(0, DType::f32);
    const auto of = [&](std::string_view name) { return function_named(name).build({&x, 1}); };
    std::vector<std::pair<Activation, Expr>> patterns{
        {Activation::sigmoid, of("sigmoid")},     {Activation::silu, of("silu")},
        {Activation::silu, x * of("sigmoid")},    {Activation::gelu, of("gelu")},
        {Activation::gelu_tanh, of("gelu_tanh")}, {Activation::hardswish, of("hardswish")}};
    // GELU as exporters decompose it.
    for (const Expr& scaled : {x / std::numbers::sqrt2, x * (std::numbers::sqrt2 / 2)}) {
      const Expr gate = call(Op::erf, {scaled}) + 1;
      for (const Expr& gelu : {x * gate * 0.5, x * 0.5 * gate, x * (gate * 0.5)})
        patterns.emplace_back(Activation::gelu, gelu);
    }
    return patterns;
  });
}

/// `argument` is the instruction that the pattern's read stands for, or -1 until that is met.
bool fits_pattern(const Listing& listing, int instruction, const Expr& pattern, int& argument) {
  if (pattern.op() == Op::read) {
    if (argument < 0) argument = instruction;
    return argument == instruction;
  }
  const Instruction& node = listing.instructions[instruction];
  if (node.op != pattern.op() || node.dtype != pattern.dtype()) return false;
  if (node.op == Op::constant) return node.value.real() == pattern.term().value.real();
  const auto fits_arguments = [&](bool is_reversed) {
    int found = argument;
    const std::size_t count = node.arguments.size();
    for (std::size_t place = 0; place < count; ++place) {
      const int own = node.arguments[is_reversed ? count - 1 - place : place];
      if (!fits_pattern(listing, own, pattern.arguments()[place], found)) return false;
    }
    argument = found;
    return true;
  };
  return fits_arguments(false) || ((node.op == Op::add || node.op == Op::multiply) && fits_arguments(true));
}

}  // namespace

std::optional<FoundActivation> activation_at(const Listing& listing, int instruction) {
  for (const auto& [activation, pattern] : activation_patterns()) {
    int argument = -1;
    if (fits_pattern(listing, instruction, pattern, argument)) return FoundActivation{activation, argument};
  }
  return std::nullopt;
}

}  // namespace baton::cpu
