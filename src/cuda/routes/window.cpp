// What the kernels that slide windows over an image share, and the pooling family.
#include "cuda/routes/window.hpp"

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"
#include "cuda/routes/reduce.hpp"
#include "problem/simplify.hpp"

namespace baton::cuda {
namespace {

constexpr int64_t max_unrolled_taps = 16;
constexpr int planes_in_thread = 4;

bool is_planar(const Problem& problem) {
  const std::optional<int> input = plain_input(problem.as<Pool>()->image);
  return input && problem.inputs[*input].strides[2] == 1;
}

/// Images of one channel become the planes of one image, so that a thread can take several.
KernelSpec with_images_as_planes(KernelSpec spec) {
  Problem& problem = spec.problem;
  if (spec.form == Form::standby || problem.shape.back() > 1 || !is_planar(problem) ||
      !std::ranges::all_of(problem.outputs, is_pointwise, &Output::value)) {
    return spec;
  }
  swap_axes(problem, 0, 3);
  Dims& image = std::get<Pool>(problem.kind).image.shape;
  std::swap(image[0], image[3]);
  return spec;
}

KernelSequence pool_kernels(const KernelSpec& given) {
  const KernelSpec spec = with_images_as_planes(given);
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
  const bool has_planes = !is_standby && is_planar(spec.problem) && shape.back() > 1;
  kernel.setting("is_planar", has_planes);
  kernel.size("plane_pixels", shape[1] * shape[2]);
  kernel.divisor("pixels_in_plane", shape[1] * shape[2]);
  // In a planar image a thread takes several channels only to share its index arithmetic.
  const int lanes = is_standby ? 1 : has_planes ? planes_in_thread : widest_channels(spec.problem);
  write_channels(kernel, pool.image, lanes);
  return {{kernel.finish({ceil_div(pixels * ceil_div(shape.back(), lanes), window_threads), window_threads})}};
}

/// A thread goes through its window serially, which counts where the window is large and the outputs are few.
double pool_seconds(const Gpu& gpu, const Problem& problem) {
  constexpr double tap_latency = 110e-9;
  // Loading, widening and selecting one element, on an H200.
  constexpr double instructions_per_tap = 5;
  const auto [height, width] = problem.as<Pool>()->window.size;
  const double instructions = instructions_per_tap * static_cast<double>(element_count(problem.shape));
  return streaming_seconds(gpu, problem) +
         (static_cast<double>(height * width) * (tap_latency + (instructions / performance_of(gpu).scalar_rate)));
}

/// A pool whose windows all lie inside its image, as a Reduce over each window's pixels.
std::optional<Problem> pool_as_reduce(const Problem& problem) {
  const auto& [image, window, pooling] = std::get<Pool>(problem.kind);
  // An output of a Reduce's reduced shape can use no input and no index.
  if (!is_floating(image.dtype()) || problem.inputs.size() > 1 ||
      !std::ranges::all_of(all_values(problem), is_pointwise))
    return std::nullopt;
  Problem reduce = problem;
  Operand& pixels = reduce.inputs[image.value.slot()];
  for (const int axis : {0, 1}) {
    const int64_t last =
        ((problem.shape[axis + 1] - 1) * window.stride[axis]) + ((window.size[axis] - 1) * window.dilation[axis]);
    if (window.pad_before[axis] > 0 || last >= image.shape[axis + 1]) return std::nullopt;
    reduce.shape.push_back(window.size[axis]);
    pixels.strides.push_back(pixels.strides[axis + 1] * window.dilation[axis]);
    pixels.strides[axis + 1] *= window.stride[axis];
  }
  pixels.shape = reduce.shape;
  for (Output& output : reduce.outputs) output.operand = with_axes(output.operand, {0, 1, 2, 3, -1, -1});
  reduce.kind = Reduce{2, {{pooling == Pooling::max ? Combine::max : Combine::sum, image.value}}};
  if (pooling != Pooling::max)
    rewrite_values(reduce, result_as(Expr::result(0, result_type(problem)) / (window.size[0] * window.size[1])));
  return simplify(std::move(reduce));
}

/// Where a plane's windows lie far apart, a thread for each would load from a cache line of its own.
void offer_pool_as_reduce(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  constexpr int64_t least_stride = 16;
  const Window& window = problem.as<Pool>()->window;
  const bool is_sparse =
      std::min(window.size[1], window.stride[1]) >= least_stride && window.size[1] <= 2 * window.stride[1];
  const std::optional<Problem> reduce = is_sparse && is_planar(problem) ? pool_as_reduce(problem) : std::nullopt;
  if (!reduce) return;
  candidates.add(
      {.name = "cuda.pool/teams",
       .seconds =
           candidates.predict([&] { return streaming_seconds(gpu, problem) + reduce_overhead_seconds(gpu, *reduce); }),
       .write = [reduce](const KernelSpec& spec) { return reduce_kernels(spec.with(*reduce, spec.places)); }});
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
  offer_pool_as_reduce(gpu, problem, candidates);
}

}  // namespace baton::cuda
