// Writes Exprs as source text, for the back ends whose kernels are compiled at run time.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "problem/expr.hpp"

namespace baton {

/// What differs between the kernel languages. In each, the back end's prelude supplies a function for every primitive,
/// under the primitive's own name, and the template `cast<T>(value)`, which returns the compute type of `T`.
struct Dialect {
  std::array<std::string_view, all_dtypes.size()> type_names;  ///< Indexed by DType.
  std::string_view function_prefix;                            ///< Stands before each function's name, as "math::".

  /// Functions from an unsigned integer to the number with those bits, which is how infinities and NaN are written.
  std::string_view f32_from_bits;
  std::string_view f64_from_bits;

  std::string_view type_name(DType dtype) const { return type_names[static_cast<int>(dtype)]; }
};

/// Gives the text of a `scalar`, `index`, `read`, `load` or `result`, in its compute type. Only a load has `arguments`.
using LeafPrinter = std::function<std::string(const Instruction& leaf, std::span<const std::string> arguments)>;

struct PrintedCode {
  std::vector<std::string> statements;  ///< Each defines one constant, whose name starts with "v".
  std::vector<std::string> roots;       ///< The name that holds each of the listing's roots.
};

/// `functions` may name, for each instruction, another function of the prelude to call.
PrintedCode print(const Listing& listing, const Dialect& dialect, const LeafPrinter& print_leaf,
                  std::span<const std::string_view> functions = {});

}  // namespace baton
