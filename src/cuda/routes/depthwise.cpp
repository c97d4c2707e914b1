// Convolutions with one filter for each channel, in groups too small for the tensor cores.
#include "cuda/routes/product.hpp"
#include "cuda/routes/repacking.hpp"
#include "cuda/routes/window.hpp"
#include "problem/lower/lowered.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view depthwise_family = "cuda.depthwise";
// A thread holds one line of its pixels' windows in at most this many registers.
constexpr int64_t max_line_registers = 80;
constexpr int64_t max_dilation = 1 << 16;
constexpr int64_t max_unrolled_bytes = 640;

/// The output pixels, and the width of the vector of channels, that one thread computes.
struct ThreadTile {
  int pixels;
  int width;
};

/// The vectors of the image that a thread loads for one line of the window.
int64_t loads_in_line(const Window& window, int pixels) {
  const int64_t span = (pixels - 1) * window.stride[1] + (window.size[1] - 1) * window.dilation[1] + 1;
  return std::min(span, pixels * window.size[1]);
}

bool fits_registers(const Conv& conv, ThreadTile tile) {
  return loads_in_line(conv.window, tile.pixels) * ceil_div(tile.width * size_of(conv.image.dtype()), 4) <=
         max_line_registers;
}

int64_t threads_for(const Dims& shape, ThreadTile tile) {
  return shape[0] * shape[1] * ceil_div(shape[2], tile.pixels) * ceil_div(shape.back(), tile.width);
}

/// The vectors of pixels and weights that a thread loads.
int64_t loads_of(const Conv& conv, ThreadTile tile) {
  return conv.window.size[0] *
         (loads_in_line(conv.window, tile.pixels) + conv.window.size[1] * conv.filter.shape.back());
}

/// If so, all of a thread's loads are in flight at once. Otherwise it waits for one line of the window at a time.
bool unrolls_lines(const Conv& conv, ThreadTile tile) {
  return loads_of(conv, tile) * std::max(tile.width * size_of(conv.image.dtype()), 4) <= max_unrolled_bytes;
}

KernelSequence depthwise_kernels(KernelSpec spec, ThreadTile tile) {
  KernelSequence sequence;
  const auto& conv = std::get<Conv>(spec.problem.kind);
  const Dims& shape = spec.problem.shape;

  // A shared constant is packed already, for all routes. Filters that change are read where they lie.
  const Repacking by_tap = filter_by_tap(spec.problem);
  Operand& filter = spec.problem.inputs[by_tap.input];
  if (filter.constant && !filter.shared_by_shapes) repack(sequence, spec, by_tap);
  filter = with_axes(filter, {1, 2, 3, 0});
  const Source taps{conv.filter.value, filter.shape};

  KernelWriter kernel{spec, "depthwise"};
  kernel.type("Accumulator", result_type(spec.problem));
  kernel.setting("pixels", tile.pixels);
  kernel.setting("group", conv.filter.shape.back());
  kernel.fixed_size("taps_y", conv.window.size[0]);
  kernel.setting("taps_x", conv.window.size[1]);
  kernel.setting("stride_x", conv.window.stride[1]);
  kernel.setting("dilation_x", conv.window.dilation[1]);
  kernel.setting("unrolled_lines", unrolls_lines(conv, tile) ? conv.window.size[0] : 1);
  kernel.size("lines", shape[0] * shape[1]);
  kernel.size("line_pixels", shape[2]);
  kernel.divisor("runs_in_line", ceil_div(shape[2], tile.pixels));
  write_window(kernel, conv.window, conv.image.shape);
  write_channels(kernel, conv.image, tile.width);
  write_source(kernel, "Filter", taps, {1, 1, 1, 1}, tile.width);
  sequence.kernels.push_back(kernel.finish({ceil_div(threads_for(shape, tile), window_threads), window_threads}));
  return sequence;
}

/// A thread's own work is serial, which counts where threads are few.
double depthwise_seconds(const Gpu& gpu, const Problem& problem, ThreadTile tile) {
  // For a load's address and bounds, fitted to general forms on an H200.
  constexpr double instructions_per_load = 10;
  const Conv& conv = *problem.as<Conv>();
  const auto products = static_cast<double>(product_size(problem).k * tile.pixels * tile.width);
  const double instructions =
      products + static_cast<double>(loads_of(conv, tile)) * (tile.width + instructions_per_load);
  const auto threads = static_cast<double>(threads_for(problem.shape, tile));
  return streaming_seconds(gpu, problem) +
         instructions * (threads / performance_of(gpu).scalar_rate + 2 / gpu.clock_rate);
}

}  // namespace

Repacking filter_by_tap(const Problem& problem) {
  const int input = *plain_input(problem.as<Conv>()->filter);
  const Operand view = with_axes(problem.inputs[input], {1, 2, 3, 0});
  const Operand copy{row_major(view.shape), view.dtype};
  return {input, "cuda filter by tap", view, Expr::read(0, view.dtype), copy, permuted(copy, {3, 0, 1, 2})};
}

void offer_depthwise(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const auto refuse = [&](std::string reason) { candidates.refuse(depthwise_family, std::move(reason)); };
  const auto& conv = std::get<Conv>(problem.kind);
  const int64_t group = conv.filter.shape.back();
  const int widest = widest_channels(problem);
  if (problem.shape.back() != conv.image.shape.back() || group == 0 || widest % group != 0)
    return refuse("needs one filter for each channel, in groups of 1, 2, 4 or 8 that fill whole vectors");
  if (!plain_input(conv.image) || !plain_input(conv.filter)) return refuse("needs plain sources");
  if (is_between_planes(problem)) return refuse("needs an image or a result whose channels are last");
  if (is_image_dilated(conv) || std::max(conv.window.dilation[1], conv.window.stride[1]) > max_dilation)
    return refuse(formatted("needs a dense image, and strides and dilations up to {}", max_dilation));

  std::vector<Candidate> all;
  for (int width = widest; width >= std::max<int64_t>(group, std::min(widest, 2)); width /= 2) {
    for (const int pixels : {1, 2, 4, 7, 8}) {
      const ThreadTile tile{pixels, width};
      if (!fits_registers(conv, tile)) break;
      all.push_back({.name = formatted("{}/{}x{}", depthwise_family, pixels, width),
                     .seconds = candidates.predict([&] { return depthwise_seconds(gpu, problem, tile); }),
                     .write = [tile](KernelSpec spec) { return depthwise_kernels(std::move(spec), tile); }});
    }
  }
  if (all.empty()) return refuse("needs a window whose line fits in a thread's registers");
  add_large_l1_variants(gpu, all, 0.95);
  candidates.add_best(std::move(all), 4);
}

}  // namespace baton::cuda
