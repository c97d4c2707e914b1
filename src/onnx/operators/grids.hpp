// What the operators that sample an image at computed positions share.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

/// `image` with its channels innermost, if there are enough of them, and enough `samples` of each to repay a copy.
Value ready_to_sample(const Call& call, const Value& image, SymInt samples);

}  // namespace baton::onnx
