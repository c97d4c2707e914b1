#include "resnet.hpp"

#include <cmath>

#include "baton/baton.hpp"
#include "check/graph_reference.hpp"

namespace baton::cli {
namespace {

class Layers {
 public:
  explicit Layers(const WeightSource& source) : source_(source) {}

  /// A convolution and its batch norm, whose weights are about `gain`.
  Tensor convolve(const Tensor& x, std::int64_t filters, std::int64_t size, std::int64_t stride, double gain = 1) {
    const std::int64_t channels = x.shape()[1];
    const double limit =
        std::sqrt(6.0 / static_cast<double>(channels * size * size));  // Keeps the variance under relu.
    const Tensor filter = weight({filters, size, size, channels}, -limit, limit).permute({0, 3, 1, 2});
    const Tensor y = conv2d(x, filter, std::nullopt, {.stride = stride, .padding = size / 2});
    const Tensor mean = weight({filters}, -0.1, 0.1);
    const Tensor variance = weight({filters}, 0.8, 1.2);
    return batch_norm(y, mean, variance,
                      {.weight = weight({filters}, 0.8 * gain, 1.2 * gain), .bias = weight({filters}, -0.1, 0.1)});
  }

  Tensor bottleneck(const Tensor& x, std::int64_t width, std::int64_t stride) {
    constexpr double branch_gain = 0.25;  // Sixteen full branches would outgrow f16.
    const Tensor branch =
        convolve(relu(convolve(relu(convolve(x, width, 1, 1)), width, 3, stride)), 4 * width, 1, 1, branch_gain);
    return relu(branch + (x.shape() == branch.shape() ? x : convolve(x, 4 * width, 1, stride)));
  }

  Tensor weight(const Dims& shape, double low, double high) {
    const int index = count_++;
    return source_(index, [&] { return seeded_tensor(shape, DType::f32, index, low, high); });
  }

 private:
  const WeightSource& source_;
  int count_ = 0;
};

}  // namespace

Tensor resnet50(const Tensor& images, const WeightSource& weights) {
  Layers layers{weights};
  Tensor x = max_pool2d(relu(layers.convolve(images, 64, 7, 2)), 3, {.stride = 2, .padding = 1});
  for (const auto& [width, blocks] : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block) x = layers.bottleneck(x, width, block == 0 && width > 64 ? 2 : 1);
  }
  const Tensor classes = layers.weight({1000, 2048}, -0.04, 0.04);
  return linear(mean(x, {.axis = {2, 3}}), classes, layers.weight({1000}, -0.1, 0.1));
}

}  // namespace baton::cli
