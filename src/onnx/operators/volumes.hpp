// Reads the window of a convolution or a pool over three axes as the two 2-D windows that compose/volumes.hpp takes.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

/// The node is a Conv whose input is [n, c, depth, height, width].
Value convolve_volume(const Call& call);
/// The same for a ConvTranspose.
Value convolve_volume_transposed(const Call& call);

/// The node is a pool whose input is [n, c, depth, height, width]. `pool` imports the same pool over two axes.
Value pool_volume(const Call& call, Values (*pool)(const Call&));

}  // namespace baton::onnx
