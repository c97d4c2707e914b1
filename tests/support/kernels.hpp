// One user's kernel, written for each kind of device.
#pragma once

#include "baton/kernel.hpp"

namespace baton::test {

/// `y[i] = x[i] * factor + y[i] * keep` for i below `count`. Its arguments are x, y, int count, float factor and float
/// keep. With a keep of 0 it does not read y.
Kernel blend_kernel(const Device& device);

inline constexpr int blend_threads = 64;
inline Grid blend_groups(int count) { return (count + blend_threads - 1) / blend_threads; }

}  // namespace baton::test
