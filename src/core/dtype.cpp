#include "baton/dtype.hpp"

#include <array>

#include "core/names.hpp"

namespace baton {
namespace {

constexpr std::array<std::string_view, 11> dtype_names{"f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2",
                                                       "i64", "i32", "i8",  "u8",   "bool"};
constexpr std::array<std::string_view, 4> precision_names{"f32", "tf32", "bf16", "f16"};

}  // namespace

std::string_view to_string(DType dtype) { return dtype_names.at(static_cast<int>(dtype)); }
std::string_view to_string(Precision precision) { return precision_names.at(static_cast<int>(precision)); }

DType parse_dtype(std::string_view name) { return parse_name<DType>("dtype", name, dtype_names); }
Precision parse_precision(std::string_view name) { return parse_name<Precision>("precision", name, precision_names); }

}  // namespace baton
