// The layout that PyTorch calls NCHW, as a Conv or a Pool sees it.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// Whether an image [n, h, w, c] has its width innermost, and not its channels.
inline bool is_planar_image(const Operand& image) { return image.strides[2] == 1 && image.strides[3] != 1; }

}  // namespace baton
