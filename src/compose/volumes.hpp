// Convolution and pooling over three axes, composed of the same ops over two.
//
// A volume is [n, c, depth, height, width]. Its window is given as two 2-D ones: `plane` is over the height and the
// width, and `depth` has the depth as its height, and leaves its width alone.
#pragma once

#include "compose/composer.hpp"
#include "problem/lower/windowed.hpp"

namespace baton::compose {

/// The weight is [o, c / groups, t, r, s]. The bias need not be present.
Value convolve_volume(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                      const lower::Conv2d& depth, const lower::Conv2d& plane);
/// The weight is [c, o / groups, t, r, s].
Value convolve_volume(const Composer& steps, const Value& x, const Value& weight, const Value& bias,
                      const lower::ConvTranspose2d& depth, const lower::ConvTranspose2d& plane);

/// Each of the two functions pools an image.
using PoolImage = std::function<Value(const Value&)>;
Value pool_volume(const Composer& steps, const Value& x, const PoolImage& depth, const PoolImage& plane);

}  // namespace baton::compose
