// What the kernels that include window.cuh need.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// Declares the window's sizes, for an image [n, h, w, c] whose pixels stand `spacing` apart.
void write_window(KernelWriter& kernel, const Window& window, const Dims& image,
                  std::array<int64_t, 2> spacing = {1, 1});

inline bool is_image_dilated(const Conv& conv) { return conv.image_dilation != std::array<int64_t, 2>{1, 1}; }

}  // namespace baton::cuda
