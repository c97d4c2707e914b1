// The table of elementwise functions. Each is written in the primitives, so a new one needs no work in any back end.
#pragma once

#include <span>
#include <string_view>

#include "problem/expr.hpp"

namespace baton {

/// Which dtypes a function takes and gives, after its arguments were promoted to one.
enum class DTypeRule : std::uint8_t {
  any,         ///< The result has that dtype.
  numeric,     ///< As `any`, but booleans are refused.
  floating,    ///< Integers and booleans become f32.
  integral,    ///< As `any`, but floating dtypes are refused, and booleans stay booleans inside the function.
  comparison,  ///< The result is boolean.
  logical,     ///< The arguments become booleans, and so is the result.
  choice,      ///< The first argument becomes a boolean, and the rest are as for `any`.
};

struct Function {
  std::string_view name;
  int arity;
  DTypeRule dtype_rule;
  Expr (*build)(std::span<const Expr> arguments);
};

std::span<const Function> all_functions();

/// Throws InvalidArgument for an unknown name.
const Function& function_named(std::string_view name);

}  // namespace baton
