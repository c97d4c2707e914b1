// The steps that all quantised operators are composed of.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

/// `steps + zero_point`, rounded and saturated to `dtype`. `steps` is a real value that was divided by its scale.
Value rounded_into(const Call& call, const Value& steps, const Value& zero_point, DType dtype);

/// A scale or a zero point that has one element, or one for each row of a product's result, shaped to broadcast to it.
Value per_row(const Call& call, const Value& parameter);
/// The same for one that has an element for each filter, and a convolution's result.
Value per_filter(const Call& call, const Value& parameter, const Value& filters);

/// `(a - a_zero) @ (b - b_zero)` in i32. The zero points need not be present.
Value integer_product(const Call& call, const Value& a, const Value& b, const Value& a_zero, const Value& b_zero);
/// The same for a convolution with the node's window attributes.
Value integer_convolution(const Call& call, const Value& x, const Value& w, const Value& x_zero, const Value& w_zero);

}  // namespace baton::onnx
