// Convolutions in which each filter reads one channel.
#include "metal/routes/product.hpp"

namespace baton::metal {
namespace {

constexpr int depthwise_group_size = 128;
constexpr int strip_pixels = 4;
// An estimate, which only orders the candidates until they are measured.
constexpr double depthwise_share_of_peak = 0.15;

int64_t depthwise_threads(const Dims& output) {
  return output[0] * output[1] * ceil_div(output[2], strip_pixels) * ceil_div(output[3], vector_size);
}

Shader write_depthwise(const Problem& problem, Extents extents) {
  const int64_t filters = problem.shape.back();
  const int64_t channels = std::get<Conv>(problem.kind).groups;
  const int64_t threads = depthwise_threads(problem.shape);
  ShaderWriter writer{problem, extents, depthwise_group_size};
  writer.setting("strip_pixels", strip_pixels);
  writer.setting("channels_fill_vectors", filters == channels && channels % vector_size == 0);
  writer.size("threads", threads);
  writer.size("filters", filters);
  writer.size("filters_per_channel", filters / channels);
  writer.declare_vectors();
  write_convolution(writer, problem, "number");
  return writer.finish("depthwise", {{ceil_div(threads, depthwise_group_size)}});
}

}  // namespace

void add_depthwise_variant(const Gpu& gpu, const Problem& problem, std::vector<Variant>& variants) {
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr || conv->filter.shape.back() != 1 || conv->image_dilation != std::array<int64_t, 2>{1, 1}) return;
  const int64_t threads = depthwise_threads(problem.shape) * latency_hidden_by_blocking;
  variants.push_back(
      {"metal.depthwise",
       product_seconds(gpu, problem, cost_of(problem).product_operations, depthwise_share_of_peak, threads),
       write_depthwise});
}

}  // namespace baton::metal
