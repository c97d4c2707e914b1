// What other operators share with the elementwise ones.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

/// `pow` of a floating tensor. The common fractions take square roots, which are ten times as fast.
Value real_power(const Call& call, const Value& base, double exponent);

}  // namespace baton::onnx
