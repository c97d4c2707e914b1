#include "cpu/evaluator/activations.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "core/lazy.hpp"
#include "problem/functions.hpp"

namespace baton::cpu {
namespace {

/// Each as an Expr in which read number `i` stands for argument `i`.
const std::vector<std::pair<Activation, Expr>>& activation_patterns() {
  return once([] {
    const Expr x = Expr::read(0, DType::f32);
    const auto of = [&](std::string_view name) { return function_named(name).build({&x, 1}); };
    const Expr gate = call(Op::erf, {x / Expr::read(1, DType::f32)}) + Expr::read(2, DType::f32);
    return std::vector<std::pair<Activation, Expr>>{
        {Activation::sigmoid, of("sigmoid")},     {Activation::silu, of("silu")},
        {Activation::silu, x * of("sigmoid")},    {Activation::gelu, of("gelu")},
        {Activation::gelu_tanh, of("gelu_tanh")}, {Activation::hardswish, of("hardswish")},
        {Activation::erf_gate, x * gate}};
  });
}

/// The instruction that each of a pattern's reads stands for, or -1 until that read is met.
using Matches = std::array<int, 3>;

bool fits_pattern(const Listing& listing, int instruction, const Expr& pattern, Matches& matches) {
  if (pattern.op() == Op::read) {
    int& match = matches[pattern.slot()];
    if (match < 0) match = instruction;
    return match == instruction;
  }
  const Instruction& node = listing.instructions[instruction];
  if (node.op != pattern.op() || node.dtype != pattern.dtype()) return false;
  if (node.op == Op::constant) return node.value.real() == pattern.term().value.real();
  const auto fits_arguments = [&](bool is_reversed) {
    Matches found = matches;
    const std::size_t count = node.arguments.size();
    for (std::size_t place = 0; place < count; ++place) {
      const int own = node.arguments[is_reversed ? count - 1 - place : place];
      if (!fits_pattern(listing, own, pattern.arguments()[place], found)) return false;
    }
    matches = found;
    return true;
  };
  return fits_arguments(false) || ((node.op == Op::add || node.op == Op::multiply) && fits_arguments(true));
}

}  // namespace

std::optional<FoundActivation> activation_at(const Listing& listing, int instruction) {
  for (const auto& [activation, pattern] : activation_patterns()) {
    Matches matches{-1, -1, -1};
    if (fits_pattern(listing, instruction, pattern, matches))
      return FoundActivation{activation, {matches.begin(), std::ranges::find(matches, -1)}};
  }
  return std::nullopt;
}

}  // namespace baton::cpu
