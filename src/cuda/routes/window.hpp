// What the kernels that include window.cuh need.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// Declares the window's sizes, for an image [n, h, w, c] whose pixels stand `spacing` apart.
void write_window(KernelWriter& kernel, const Window& window, const Dims& image,
                  std::array<int64_t, 2> spacing = {1, 1});

inline bool is_image_dilated(const Conv& conv) { return conv.image_dilation != std::array<int64_t, 2>{1, 1}; }

/// Whether a Conv has a plain, planar image and a planar result.
bool is_between_planes(const Problem& problem);

/// For the kernels in which a thread owns a vector of channels, and loops over the windows of its own pixels.
inline constexpr int window_threads = 128;
int widest_channels(const Problem& problem);

/// Declares those vectors, and the image and the outputs over them.
void write_channels(KernelWriter& kernel, const Source& image, int width);

}  // namespace baton::cuda
