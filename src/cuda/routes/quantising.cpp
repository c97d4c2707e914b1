#include "cuda/routes/quantising.hpp"

#include <algorithm>
#include <cmath>

#include "problem/quantising.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view quantise = "quantise";

bool is_byte(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

/// Whether the value is a whole number of a few hundred at most, as a zero point is.
bool is_small_integer(const Listing& listing, int number, int depth = 2) {
  const Instruction& value = listing.instructions[number];
  if (value.op == Op::constant)
    return std::abs(value.value.real()) <= 255 && value.value.real() == std::floor(value.value.real());
  if (value.op == Op::cast) return is_byte(listing.instructions[value.arguments[0]].dtype) && value.dtype == DType::f32;
  const auto is_small = [&](int argument) { return is_small_integer(listing, argument, depth - 1); };
  return value.op == Op::add && depth > 1 && std::ranges::all_of(value.arguments, is_small);
}

/// The arguments of `math::quantise`, if that can stand for the instruction.
std::optional<BasicDims<int>> quantise_arguments(const Listing& listing, const Instruction& lowered) {
  const auto argument = [&](const Instruction& user) { return listing.instructions[user.arguments[0]]; };
  const auto is_limit = [&](const Instruction& limit, Op op) {
    return limit.op == op && limit.dtype == DType::f32 && is_small_integer(listing, limit.arguments[1]);
  };
  if (!is_limit(lowered, Op::minimum)) return std::nullopt;
  const Instruction raised = argument(lowered);
  if (!is_limit(raised, Op::maximum)) return std::nullopt;
  const Instruction sum = argument(raised);
  if (!is_limit(sum, Op::add) || argument(sum).op != Op::round) return std::nullopt;
  return BasicDims<int>{argument(sum).arguments[0], sum.arguments[1], raised.arguments[1], lowered.arguments[1]};
}

/// What is clamped, if the instruction clamps an f32 to the finite range of `dtype` and that is fp8.
std::optional<int> clamped_for_fp8(const Listing& listing, int number, DType dtype) {
  if (!is_floating(dtype) || size_of(dtype) != 1) return std::nullopt;
  for (const auto& [op, sign] : {std::pair{Op::minimum, 1}, {Op::maximum, -1}}) {
    const Instruction& limit = listing.instructions[number];
    if (limit.op != op || limit.dtype != DType::f32) return std::nullopt;
    const Instruction& bound = listing.instructions[limit.arguments[1]];
    if (bound.op != Op::constant || bound.value.real() != sign * largest_fp8(dtype)) return std::nullopt;
    number = limit.arguments[0];
  }
  return number;
}

}  // namespace

void simplify_quantising(Listing& listing, std::vector<std::string_view>& functions) {
  // From the last instruction back, so that each pattern still finds its arguments as they were.
  for (auto number = std::ssize(listing.instructions) - 1; number >= 0; --number) {
    Instruction& instruction = listing.instructions[number];
    if (const std::optional<BasicDims<int>> arguments = quantise_arguments(listing, instruction)) {
      instruction.arguments = *arguments;
      functions.resize(listing.instructions.size());
      functions[number] = quantise;
    } else if (instruction.op != Op::cast) {
      continue;
    } else if (const auto real = clamped_for_fp8(listing, instruction.arguments[0], instruction.dtype)) {
      functions.resize(listing.instructions.size());
      functions[number] = instruction.dtype == DType::f8e4m3 ? "saturate<f8e4m3>" : "saturate<f8e5m2>";
      instruction = {{Op::round, instruction.dtype}, {*real}};
    } else if (instruction.dtype == DType::f32) {
      const Instruction& codes = listing.instructions[instruction.arguments[0]];
      if (codes.op == Op::read && is_byte(codes.dtype)) instruction = {{Op::read, DType::f32, codes.slot}, {}};
    }
  }
}

bool leave_saturating_to_store(Listing& listing, std::vector<std::string_view>& functions, int number, DType dtype) {
  if (const std::optional<int> real = clamped_for_fp8(listing, listing.roots[number], dtype)) {
    listing.roots[number] = *real;
    return true;
  }
  const Instruction& root = listing.instructions[listing.roots[number]];
  if (functions.empty() || !is_byte(dtype) || root.op != Op::cast || root.dtype != dtype ||
      functions[root.arguments[0]] != quantise) {
    return false;
  }
  const BasicDims<int> arguments = listing.instructions[root.arguments[0]].arguments;
  const auto is_number = [&](int argument, double value) {
    const Instruction& instruction = listing.instructions[arguments[argument]];
    return instruction.op == Op::constant && instruction.value.real() == value;
  };
  const double lowest = dtype == DType::i8 ? -128 : 0;
  if (!is_number(2, lowest) || !is_number(3, lowest + 255)) return false;

  // The conversion rounds too, but a zero point must be added after rounding, or an odd one would turn ties around.
  const bool lacks_zero_point = is_number(1, 0);
  listing.roots[number] = lacks_zero_point ? arguments[0] : static_cast<int>(listing.instructions.size());
  if (lacks_zero_point) return true;
  listing.instructions.push_back({{Op::add, DType::f32}, {arguments[0], arguments[1]}});
  functions.emplace_back("round_and_add");
  return true;
}

int quantising_savings(const Listing& listing) {
  // Its conversions merge, the sum in front of it is contracted, and its parameters lie in registers.
  constexpr int for_each_quantising = 7;
  const auto quantises = [&](const Instruction& one) { return quantise_arguments(listing, one).has_value(); };
  const auto count = std::ranges::count_if(listing.instructions, quantises);
  const auto scalars = count > 0 ? std::ranges::count(listing.instructions, Op::scalar, &Instruction::op) : 0;
  return static_cast<int>((for_each_quantising * count) + scalars);
}

}  // namespace baton::cuda
