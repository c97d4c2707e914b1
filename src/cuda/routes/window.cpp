// Pooling and depthwise convolution, whose threads each walk the windows of their own pixels.
#include "cuda/routes/window.hpp"

#include "cuda/routes/formulas.hpp"
#include "cuda/routes/own.hpp"
#include "problem/cost.hpp"
#include "problem/lower/lowered.hpp"

namespace baton::cuda {
namespace {

constexpr int window_threads = 128;
constexpr int max_unrolled_taps = 4;
constexpr int64_t max_depthwise_span = 16;

/// Declares the vectors of channels that threads own, and the image and outputs over them. Returns their width.
int write_channels(KernelWriter& kernel, const Source& image) {
  const Problem& problem = kernel.job().problem;
  const int width = std::min(vector_width(problem.outputs.front().operand), 8);
  kernel.setting("threads", window_threads);
  kernel.size("channels", problem.shape.back());
  kernel.divisor("vectors_in_pixel", ceil_div(problem.shape.back(), width));
  kernel.reaches(element_count(problem.shape));
  write_source(kernel, "Image", image, {1, 1, 1, 1}, width);
  Formulas outputs{kernel, "Outputs", {problem.shape, {3, 1}, width}};
  outputs.all_outputs();
  outputs.finish();
  return width;
}

Plan plan_pool(const Job& job) {
  const auto& pool = std::get<Pool>(job.problem.kind);
  const Dims& shape = job.problem.shape;
  const int64_t pixels = element_count(shape.slice(0, 3));
  KernelWriter kernel{job, "pool"};
  kernel.type("Element", pool.image.dtype());
  kernel.setting("is_max", pool.pooling == Pooling::max);
  kernel.setting("counts_padding", pool.pooling == Pooling::average_with_padding);
  kernel.setting("unrolled_taps", job.form == Form::specialised ? max_unrolled_taps : 1);
  kernel.size("pixels", pixels);
  kernel.size("padded_end_y", pool.image.shape[1] + pool.window.pad_after[0]);
  kernel.size("padded_end_x", pool.image.shape[2] + pool.window.pad_after[1]);
  write_window(kernel, pool.window, pool.image.shape);
  const int width = write_channels(kernel, pool.image);
  return {{kernel.finish({ceil_div(pixels * ceil_div(shape.back(), width), window_threads), window_threads})}};
}

int64_t span_of(const Window& window, int pixels) {
  return (pixels - 1) * window.stride[1] + (window.size[1] - 1) * window.dilation[1] + 1;
}

Plan plan_depthwise(Job job, int pixels) {
  Plan plan;
  const auto& conv = std::get<Conv>(job.problem.kind);
  const Dims& shape = job.problem.shape;

  // The filters become [r, s, channels], so that a tap's weights are a vector too.
  const int input = *plain_input(conv.filter);
  Operand& filter = job.problem.inputs[input];
  const Operand view = with_axes(filter, {1, 2, 0});
  const Operand copy{row_major(view.shape), filter.dtype};
  const Source taps{conv.filter.value, view.shape};
  if (filter.constant) rearrange(plan, job, input, view, Expr::read(0, filter.dtype), copy);
  filter = filter.constant ? copy : view;

  KernelWriter kernel{job, "depthwise"};
  kernel.type("Sum", result_type(job.problem));
  kernel.setting("pixels", pixels);
  kernel.setting("taps_x", conv.window.size[1]);
  kernel.setting("stride_x", conv.window.stride[1]);
  kernel.setting("dilation_x", conv.window.dilation[1]);
  kernel.setting("unrolled_lines", job.form == Form::specialised && conv.window.size[0] <= 3 ? 3 : 1);
  const int64_t lines = shape[0] * shape[1];
  const int64_t runs = ceil_div(shape[2], pixels);
  kernel.size("lines", lines);
  kernel.size("line_pixels", shape[2]);
  kernel.divisor("runs_in_line", runs);
  write_window(kernel, conv.window, conv.image.shape);
  const int width = write_channels(kernel, conv.image);
  write_source(kernel, "Filter", taps, {1, 1, 1}, width);
  plan.kernels.push_back(
      kernel.finish({ceil_div(lines * runs * ceil_div(shape.back(), width), window_threads), window_threads}));
  return plan;
}

}  // namespace

void write_window(KernelWriter& kernel, const Window& window, const Dims& image, std::array<int64_t, 2> spacing) {
  const Dims& shape = kernel.job().problem.shape;
  kernel.divisor("lines_in_image", shape[1]);
  kernel.divisor("pixels_in_line", shape[2]);
  kernel.divisor("taps_in_line", window.size[1]);
  kernel.size("height", image[1]);
  kernel.size("width", image[2]);
  for (const int axis : {0, 1}) {
    const auto size = [&](std::string_view name, const auto& values) {
      kernel.size(formatted("{}_{}", name, axis == 0 ? 'y' : 'x'), values[axis]);
    };
    size("taps", window.size);
    size("stride", window.stride);
    size("dilation", window.dilation);
    size("pad", window.pad_before);
    size("spacing", spacing);
    kernel.reaches(shape[axis + 1] * window.stride[axis] + window.size[axis] * window.dilation[axis]);
  }
}

void offer_pool(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  candidates.add_both_forms(
      {.name = "cuda.pool/vectors", .seconds = streaming_seconds(gpu, problem), .plan = plan_pool});
}

void offer_depthwise(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  constexpr std::string_view family = "cuda.depthwise";
  const auto& conv = std::get<Conv>(problem.kind);
  if (conv.filter.shape.back() != 1 || problem.shape.back() != conv.groups) {
    return candidates.refuse(family, "needs one filter for each channel");
  }
  if (!plain_input(conv.image) || !plain_input(conv.filter)) return candidates.refuse(family, "needs plain sources");
  if (is_image_dilated(conv) || span_of(conv.window, 1) > max_depthwise_span) {
    return candidates.refuse(family, formatted("needs a dense image and a window at most {} wide", max_depthwise_span));
  }
  const double elements = static_cast<double>(element_count(problem.shape));
  const auto taps = static_cast<double>(conv.window.size[0] * conv.window.size[1]);
  for (const int pixels : {1, 2, 4}) {
    const int64_t span = span_of(conv.window, pixels);
    if (span > max_depthwise_span) break;
    // Each value loaded is also converted. A thread's own work is serial, which counts where threads are few.
    const double each = taps + 2 * (taps + static_cast<double>(conv.window.size[0] * span)) / pixels;
    const double seconds = elements * each / performance_of(gpu).scalar_rate + each * pixels * 8 / gpu.clock_rate;
    candidates.add_both_forms({.name = formatted("{}/{}", family, pixels),
                               .seconds = streaming_seconds(gpu, problem) + seconds,
                               .plan = [pixels](Job job) { return plan_depthwise(std::move(job), pixels); }});
  }
}

}  // namespace baton::cuda
