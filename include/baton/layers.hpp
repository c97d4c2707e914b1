// The layers beyond those of ops.hpp: windows over one and three axes, adaptive pools, and group and instance norms.
// They follow torch.nn.functional. The input of a window is [n, c, ...] or [c, ...].
#pragma once

#include "baton/ops.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// One number for all three axes of a volume, or one for each.
struct Triple {
  std::int64_t depth;
  std::int64_t height;
  std::int64_t width;

  constexpr Triple(std::int64_t all) : depth(all), height(all), width(all) {}
  constexpr Triple(std::int64_t depth, std::int64_t height, std::int64_t width)
      : depth(depth), height(height), width(width) {}
};

struct Conv3dOptions {
  Triple stride = 1;
  Triple padding = 0;
  Triple dilation = 1;
  std::int64_t groups = 1;
  std::optional<Precision> precision;
  bool pad_same = false;  ///< As in Conv2dOptions.
};

/// `weight` is indexed [o, c / groups, t, r, s].
Tensor conv3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const Conv3dOptions& options = {}, const CallOptions& call = {});

/// `PerAxis` is one number for a window over one axis, and a Triple for three.
template <class PerAxis>
struct ConvTransposeOptions {
  PerAxis stride = 1;
  PerAxis padding = 0;
  PerAxis output_padding = 0;
  std::int64_t groups = 1;
  PerAxis dilation = 1;
  std::optional<Precision> precision;
};

/// `weight` is indexed [c, o / groups, size], and [c, o / groups, t, r, s].
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
                        const ConvTransposeOptions<std::int64_t>& options = {}, const CallOptions& call = {});
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
                        const ConvTransposeOptions<Triple>& options = {}, const CallOptions& call = {});

template <class PerAxis>
struct PoolOptions {
  std::optional<PerAxis> stride;  ///< The default is the kernel's size.
  PerAxis padding = 0;
  PerAxis dilation = 1;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< For a mean.
};

/// As `max_pool2d` and `avg_pool2d`.
Tensor max_pool1d(const Tensor& input, std::int64_t kernel_size, const PoolOptions<std::int64_t>& options = {},
                  const CallOptions& call = {});
Tensor avg_pool1d(const Tensor& input, std::int64_t kernel_size, const PoolOptions<std::int64_t>& options = {},
                  const CallOptions& call = {});
Tensor max_pool3d(const Tensor& input, Triple kernel_size, const PoolOptions<Triple>& options = {},
                  const CallOptions& call = {});
Tensor avg_pool3d(const Tensor& input, Triple kernel_size, const PoolOptions<Triple>& options = {},
                  const CallOptions& call = {});

/// Pools the last one, two or three axes to these sizes, of which -1 keeps the input's. With `n` windows over `length`
/// pixels, window `i` runs from `floor(i * length / n)` to `ceil((i + 1) * length / n)`.
Tensor adaptive_avg_pool(const Tensor& input, const Dims& output_size, const CallOptions& call = {});
Tensor adaptive_max_pool(const Tensor& input, const Dims& output_size, const CallOptions& call = {});

/// Normalises each group of channels of each item of [n, c, ...]. The weight and the bias are [c].
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const NormOptions& options = {},
                  const CallOptions& call = {});
/// `group_norm` with one group for each channel.
Tensor instance_norm(const Tensor& input, const NormOptions& options = {}, const CallOptions& call = {});

}  // namespace baton
#pragma GCC visibility pop
