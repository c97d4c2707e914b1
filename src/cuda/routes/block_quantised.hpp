// What the families for block-quantised weights share: the host's side of kernels/block_codes.cuh and
// kernels/block_stage.cuh.
#pragma once

#include "cuda/routes/product.hpp"
#include "problem/block_quantised.hpp"

namespace baton::cuda {

/// Declares the weights of the kernel's product, and its sizes.
void write_block_weights(KernelWriter& kernel, const BlockQuantised& format);

/// The rows of k in one stage of a warp's pipeline of weights.
inline constexpr int64_t weight_tile_depth = 256;

/// Why tensor cores can't take the product's weights from such a pipeline. 16-bit weights have no `format`.
std::optional<std::string> why_not_weight_pipeline(const Gpu& gpu, const Problem& product,
                                                   const std::optional<BlockQuantised>& format);

int64_t weight_stage_bytes(const BlockQuantised& format);

}  // namespace baton::cuda
