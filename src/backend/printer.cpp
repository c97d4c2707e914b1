#include "backend/printer.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "problem/primitives.hpp"

namespace baton {
namespace {

// Hexadecimal literals are exact, whatever the compiler's rounding.
std::string real_literal(double value, DType type, const Dialect& dialect) {
  if (std::isfinite(value)) return formatted("{:a}{}", value, type == DType::f32 ? "f" : "");
  if (type == DType::f64) return formatted("{}({:#x}ul)", dialect.f64_from_bits, std::bit_cast<std::uint64_t>(value));
  return formatted("{}({:#x}u)", dialect.f32_from_bits, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
}

std::string literal(const Term& constant, const Dialect& dialect) {
  const DType type = compute_type(constant.dtype);
  if (is_floating(type)) return real_literal(constant.value.real(), type, dialect);
  const int64_t value = constant.value.integer();
  if (type == DType::boolean) return value != 0 ? "true" : "false";

  // A negative literal is the negation of a positive one, which the lowest value lacks.
  return value == std::numeric_limits<int64_t>::min() ? formatted("{} - 1", value + 1) : formatted("{}", value);
}

std::string text_of(const Instruction& instruction, std::string_view function, std::span<const std::string> arguments,
                    const Dialect& dialect, const LeafPrinter& print_leaf) {
  switch (instruction.op) {
    case Op::constant: return literal(instruction, dialect);
    case Op::scalar:
    case Op::index:
    case Op::read:
    case Op::load:
    case Op::result: return print_leaf(instruction, arguments);
    case Op::cast:
      return formatted("{}cast<{}>({})", dialect.function_prefix, dialect.type_name(instruction.dtype), arguments[0]);
    case Op::select: return formatted("{} ? {} : {}", arguments[0], arguments[1], arguments[2]);
    default:
      return formatted("{}{}({})", dialect.function_prefix,
                       function.empty() ? primitive(instruction.op).name : function, joined(arguments));
  }
}

std::vector<std::string> names_of(std::span<const int> instructions) {
  std::vector<std::string> names;
  names.reserve(instructions.size());
  for (const int number : instructions) names.push_back(formatted("v{}", number));
  return names;
}

}  // namespace

PrintedCode print(const Listing& listing, const Dialect& dialect, const LeafPrinter& print_leaf,
                  std::span<const std::string_view> functions) {
  PrintedCode code{.roots = names_of(listing.roots)};
  for (const Instruction& instruction : listing.instructions) {
    const std::string_view function = functions.empty() ? "" : functions[code.statements.size()];
    code.statements.push_back(
        formatted("const {} v{} = {};", dialect.type_name(compute_type(instruction.dtype)), code.statements.size(),
                  text_of(instruction, function, names_of(instruction.arguments), dialect, print_leaf)));
  }
  return code;
}

}  // namespace baton
