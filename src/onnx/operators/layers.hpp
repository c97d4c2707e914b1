// What the quantised operators need of the convolution's importer.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

/// A convolution with the node's window attributes. It pads with the scalar `filling`, or with 0 if that is not
/// present.
Value convolve_with_padding_value(const Call& call, const Value& image, const Value& filters, const Value& filling);

}  // namespace baton::onnx
