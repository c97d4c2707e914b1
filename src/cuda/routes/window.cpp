// What the kernels that slide windows over an image share, and the pooling family.
#include "cuda/routes/window.hpp"

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"

namespace baton::cuda {
namespace {

constexpr int64_t max_unrolled_taps = 16;
constexpr int planes_in_thread = 4;

KernelSequence pool_kernels(const KernelSpec& spec) {
  const auto& pool = std::get<Pool>(spec.problem.kind);
  const Dims& shape = spec.problem.shape;
  const int64_t pixels = element_count(shape.slice(0, 3));
  KernelWriter kernel{spec, "pool"};
  kernel.type("Element", pool.image.dtype());
  kernel.setting("is_max", pool.pooling == Pooling::max);
  kernel.setting("counts_padding", pool.pooling == Pooling::average_with_padding);
  const bool is_standby = spec.form == Form::standby;
  // Unrolled taps have their loads in flight together.
  const auto [height, width] = pool.window.size;
  const int64_t unrolled_x = is_standby ? 1 : std::min(width, max_unrolled_taps);
  kernel.setting("unrolled_x", unrolled_x);
  kernel.setting("unrolled_y", is_standby ? 1 : std::min(height, max_unrolled_taps / unrolled_x));
  if (!is_standby && height <= max_unrolled_taps) kernel.fixed_size("taps_y", height);
  if (!is_standby && width <= max_unrolled_taps) kernel.fixed_size("taps_x", width);
  kernel.size("pixels", pixels);
  kernel.size("padded_end_y", pool.image.shape[1] + pool.window.pad_after[0]);
  kernel.size("padded_end_x", pool.image.shape[2] + pool.window.pad_after[1]);
  write_window(kernel, pool.window, pool.image.shape);
  const std::optional<int> input = plain_input(pool.image);
  const bool is_planar = !is_standby && input && spec.problem.inputs[*input].strides[2] == 1 && shape.back() > 1;
  kernel.setting("is_planar", is_planar);
  kernel.size("plane_pixels", shape[1] * shape[2]);
  kernel.divisor("pixels_in_plane", shape[1] * shape[2]);
  // In a planar image a thread takes several channels only to share its index arithmetic.
  const int lanes = is_standby ? 1 : is_planar ? planes_in_thread : widest_channels(spec.problem);
  write_channels(kernel, pool.image, lanes);
  return {{kernel.finish({ceil_div(pixels * ceil_div(shape.back(), lanes), window_threads), window_threads})}};
}

/// A thread goes through its window serially, which counts where the window is large and the outputs are few.
double pool_seconds(const Gpu& gpu, const Problem& problem) {
  constexpr double tap_latency = 40e-9;
  // Loading, widening and selecting one element, on an H200.
  constexpr double instructions_per_tap = 5;
  const auto [height, width] = problem.as<Pool>()->window.size;
  const double instructions = instructions_per_tap * static_cast<double>(element_count(problem.shape));
  return streaming_seconds(gpu, problem) +
         (static_cast<double>(height * width) * (tap_latency + (instructions / performance_of(gpu).scalar_rate)));
}

}  // namespace

void write_window(KernelWriter& kernel, const Window& window, const Dims& image, std::array<int64_t, 2> spacing) {
  const Dims& shape = kernel.spec().problem.shape;
  kernel.divisor("lines_in_image", shape[1]);
  kernel.divisor("pixels_in_line", shape[2]);
  kernel.divisor("taps_in_line", window.size[1]);
  kernel.size("height", image[1]);
  kernel.size("width", image[2]);
  for (const int axis : {0, 1}) {
    const auto size = [&](std::string_view name, const auto& values) {
      kernel.size({name, axis == 0 ? "_y" : "_x"}, values[axis]);
    };
    size("taps", window.size);
    size("stride", window.stride);
    size("dilation", window.dilation);
    size("pad", window.pad_before);
    size("spacing", spacing);
    kernel.reaches(shape[axis + 1] * window.stride[axis] + window.size[axis] * window.dilation[axis]);
  }
}

int widest_channels(const Problem& problem) { return std::min(vector_width(problem.outputs.front().operand), 8); }

void write_channels(KernelWriter& kernel, const Source& image, int width) {
  const Problem& problem = kernel.spec().problem;
  kernel.setting("threads", window_threads);
  kernel.size("channels", problem.shape.back());
  kernel.divisor("vectors_in_pixel", ceil_div(problem.shape.back(), width));
  kernel.reaches(element_count(problem.shape));
  write_source(kernel, "Image", image, {1, 1, 1, 1}, width);
  ExprWriter outputs{kernel, "Outputs", {problem.shape, {3, 1}, width}};
  outputs.all_outputs();
  outputs.finish();
}

void offer_pool(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const Candidate candidate{.name = "cuda.pool/vectors",
                            .seconds = candidates.predict([&] { return pool_seconds(gpu, problem); }),
                            .write = pool_kernels};
  candidates.add_both_forms(candidate);
  candidates.add_standby(candidate);
}

}  // namespace baton::cuda
