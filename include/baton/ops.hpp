// The ops. Each runs at once on real tensors, and records a node on a graph's. Most take the names and arguments of
// torch.nn.functional, dtypes promote as in PyTorch, and axes are as in NumPy. Any strides will do. Bad arguments throw
// InvalidArgument or InvalidType before anything is written.
#pragma once

#include <array>
#include <vector>

#include "baton/routing.hpp"
#include "baton/window.hpp"

#pragma GCC visibility push(default)
namespace baton {

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;

  /// Scales the old values of `out`, which are added to the product. With 0 they are never read, and `out` is optional.
  double beta = 0;

  /// The default is that of `out`, or else the inputs', with i32 for 8-bit integers and f32 for fp8.
  std::optional<DType> out_dtype;

  /// The default is f32, or the graph's.
  std::optional<Precision> precision;
};

/// `alpha * a @ b + beta * out`. Leading axes are batches and broadcast, and either side may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options = {}, const CallOptions& call = {});

struct LinearOptions {
  std::optional<Precision> precision;
};

/// `input @ weight.T + bias`.
Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const LinearOptions& options = {}, const CallOptions& call = {});

struct Conv2dOptions {
  Pair stride = 1;
  Padding padding = 0;
  Pair dilation = 1;
  std::int64_t groups = 1;
  std::optional<Precision> precision;
  /// PyTorch's padding="same": in place of `padding`, pads so that the result has the input's size. An odd pixel goes
  /// at the end. It needs a stride of 1.
  bool pad_same = false;
};

/// `input` is indexed [n, c, h, w] or [c, h, w], and `weight` [o, c / groups, r, s]. A new result lies channels-last in
/// memory, which is what the next convolution reads fastest.
Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const Conv2dOptions& options = {}, const CallOptions& call = {});

struct Conv1dOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  std::optional<Precision> precision;
  bool pad_same = false;  ///< As in Conv2dOptions.
};

/// `input` is indexed [n, c, length] or [c, length], and `weight` [o, c / groups, size].
Tensor conv1d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
              const Conv1dOptions& options = {}, const CallOptions& call = {});

struct ConvTranspose2dOptions {
  Pair stride = 1;
  Padding padding = 0;
  Pair output_padding = 0;
  std::int64_t groups = 1;
  Pair dilation = 1;
  std::optional<Precision> precision;
};

/// `weight` is indexed [c, o / groups, r, s].
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias = std::nullopt,
                        const ConvTranspose2dOptions& options = {}, const CallOptions& call = {});

struct AttentionOptions {
  /// It broadcasts to [..., m, n]. A bool is true where a query attends to a key, and a real number adds to the score.
  std::optional<Tensor> attn_mask;
  bool is_causal = false;       ///< Query `i` attends to the keys up to `i`.
  std::optional<double> scale;  ///< The default is 1 / sqrt(d).
  /// Grouped-query attention: the keys and values may have fewer heads than the queries, on the third axis from the
  /// end. Each then serves that many consecutive query heads.
  bool enable_gqa = false;
};

/// `softmax(scale * query @ key.T + mask) @ value`, for [..., m, d], [..., n, d] and [..., n, e]. Leading axes
/// broadcast. A query that attends to nothing gives zeros.
Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const AttentionOptions& options = {},
                 const CallOptions& call = {});

/// Joins one or more tensors along `axis`. Their other extents must be equal.
Tensor concat(const std::vector<Tensor>& parts, std::int64_t axis = 0, const CallOptions& call = {});

/// NumPy's `take`. Negative indices count from the end. One that is out of range throws InvalidArgument, so the call
/// waits for the indices, and in a graph the run throws. Under stream capture nothing is checked, and it gives 0.
Tensor gather(const Tensor& input, const Tensor& indices, std::int64_t axis = 0, const CallOptions& call = {});

enum class ResizeMode : std::uint8_t { nearest, bilinear };

/// As PyTorch's `interpolate`, with either a size or the factors for the height and the width.
struct ResizeOptions {
  std::optional<Pair> size;
  std::optional<std::array<double, 2>> scale_factor;
  ResizeMode mode = ResizeMode::nearest;
  bool align_corners = false;
};

/// Along the last two axes.
Tensor resize(const Tensor& input, const ResizeOptions& options, const CallOptions& call = {});

struct MaxPool2dOptions {
  std::optional<Pair> stride;  ///< The default is the kernel's size.
  Padding padding = 0;
  Pair dilation = 1;
  bool ceil_mode = false;
};

struct AvgPool2dOptions {
  std::optional<Pair> stride;  ///< The default is the kernel's size.
  Padding padding = 0;
  Pair dilation = 1;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

Tensor max_pool2d(const Tensor& input, Pair kernel_size, const MaxPool2dOptions& options = {},
                  const CallOptions& call = {});
Tensor avg_pool2d(const Tensor& input, Pair kernel_size, const AvgPool2dOptions& options = {},
                  const CallOptions& call = {});

struct NormOptions {
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  std::optional<double> eps;  ///< By default 1e-5, but for `rms_norm` the epsilon of f32, or of f64 for such input.
};

/// For inference: along axis 1, with the given statistics.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const NormOptions& options = {}, const CallOptions& call = {});

/// Over the last axes, which must be `normalized_shape`.
Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const NormOptions& options = {},
                  const CallOptions& call = {});
Tensor rms_norm(const Tensor& input, const Dims& normalized_shape, const NormOptions& options = {},
                const CallOptions& call = {});

Tensor softmax(const Tensor& input, std::int64_t axis = -1, const CallOptions& call = {});
Tensor log_softmax(const Tensor& input, std::int64_t axis = -1, const CallOptions& call = {});

/// One axis, several, or by default all.
class Axes {
 public:
  Axes() = default;
  Axes(std::int64_t axis) : list_(Dims{axis}) {}
  Axes(std::initializer_list<std::int64_t> axes) : list_(axes) {}
  Axes(const Dims& axes) : list_(axes) {}

  const std::optional<Dims>& list() const { return list_; }

 private:
  std::optional<Dims> list_;
};

struct ReduceOptions {
  Axes axis;
  bool keepdims = false;
};

/// Integers sum to i64. `max` and `min` propagate NaN. `argmax` and `argmin` give the position of the first NaN,
/// or else of the first greatest or least value.
Tensor sum(const Tensor& input, const ReduceOptions& options = {}, const CallOptions& call = {});
Tensor mean(const Tensor& input, const ReduceOptions& options = {}, const CallOptions& call = {});
Tensor max(const Tensor& input, const ReduceOptions& options = {}, const CallOptions& call = {});
Tensor min(const Tensor& input, const ReduceOptions& options = {}, const CallOptions& call = {});
Tensor argmax(const Tensor& input, const ReduceOptions& options = {}, const CallOptions& call = {});
Tensor argmin(const Tensor& input, const ReduceOptions& options = {}, const CallOptions& call = {});

struct VarianceOptions {
  Axes axis;
  bool keepdims = false;
  /// The divisor is the count of elements less this. The default is PyTorch's, and NumPy's is 0.
  double correction = 1;
};

/// The variance, and its square root.
Tensor var(const Tensor& input, const VarianceOptions& options = {}, const CallOptions& call = {});
Tensor stddev(const Tensor& input, const VarianceOptions& options = {}, const CallOptions& call = {});

/// Always a copy. Floating values round to nearest; to an integer they go toward zero, with NaN as 0.
Tensor cast(const Tensor& input, DType dtype, const CallOptions& call = {});

/// Copies `source`, broadcast and cast as needed, into `destination`. The two may overlap, or be on different devices.
void copy(const Tensor& source, const Tensor& destination, const std::optional<Stream>& stream = std::nullopt);

}  // namespace baton
#pragma GCC visibility pop
