// A task is a line of output pixels, or a part of one. It is cut into *spans*: neighbouring windows that have the same
// taps on the image's pixels, so that the kernel never tests for padding. The inside of a line is one span, and each
// window that overlaps the padding is a span of its own, unless it is dilated. With an image dilation of d, as in a
// transposed convolution, only every d-th window has the same taps, so each of the d phases is cut separately. With few
// channels, as in a grey image or a waveform, most lanes would be idle. But at a stride of 1, neighbouring windows read
// neighbouring memory, so a span's pixels can be merged into fewer and wider ones.
//
// Skipping a tap on the padding would lose the NaN that a non-finite weight makes of the padding's zero. A filter with
// such a weight therefore takes a slow path at the borders, which starts those sums from NaN.
#include "cpu/routes/sliding_window.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/routes/axis_windows.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_a.hpp"
#include "problem/cost.hpp"

namespace baton::cpu {
namespace {

constexpr double window_launch_cycles = 100;
constexpr double span_cycles = 120;

/// The size of the buffer in which results wait for the rest of an epilogue, unless one pixel needs more.
constexpr int64_t buffered_bytes = 16 << 10;

bool merges_pixels(const Machine& machine, const Problem& problem) {
  const AxisWindows across{problem, 1};
  const Source& image = *sources_of(problem).front();
  const std::optional<int> slot = input_in_place(problem, image, result_type(problem));
  return merged_pixels(machine, problem) > 1 && across.stride == 1 && across.phases == 1 &&
         (!slot || problem.inputs[*slot].strides[2] == image.shape.back());
}

/// Merged pixels have no bias or addend in the layout that PostOps need, and can only be stored side by side.
bool uses_post_ops(const Machine& machine, const Problem& problem) {
  return !merges_pixels(machine, problem) ||
         (has_plain_output(problem) && problem.outputs.front().operand.strides[2] == problem.shape.back());
}

/// Lines are split if they are too few to keep the threads busy, as a sequence's single line is.
int64_t line_parts(const Problem& problem, int threads) {
  constexpr int64_t shortest_part = 64;
  const int64_t wanted =
      threads == 1 ? 1 : ceil_div(2 * threads, std::max<int64_t>(problem.shape[0] * problem.shape[1], 1));
  return std::clamp<int64_t>(problem.shape[2] / shortest_part, 1, wanted);
}

/// How many of a window's taps lie on pixels, on average, if it is centred on one.
double mean_taps(const AxisWindows& axis) {
  const double size = real(ceil_div(axis.size, axis.tap_step));
  const double outside = real(std::min(axis.pad_before, axis.end)) / real(std::max<int64_t>(2 * axis.end, 1));
  return axis.phases > 1 ? size : size * (1 - outside);
}

class WindowLauncher final : public Launcher {
 public:
  WindowLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        type_(result_type(problem)),
        kernel_(machine.kernels->window(window_op_of(problem), type_)),
        sum_(machine.kernels->reducer(Combine::sum, type_)),
        output_(problem.shape),
        group_(group_size(problem)),
        merged_(merged_pixels(machine, problem)),
        merges_(merges_pixels(machine, problem)),
        line_parts_(line_parts(problem, threads)),
        epilogue_(*machine.kernels, problem, {.uses_post_ops = uses_post_ops(machine, problem)}),
        down_(problem, 0),
        across_(problem, 1),
        image_(machine, problem, type_, threads) {
    const int64_t pixel_bytes = output_.back() * size_of(type_);
    // Each phase should have enough pixels for the kernel's tallest tile.
    const int64_t buffered = round_up(ceil_div(buffered_bytes, pixel_bytes), 8 * across_.phases);
    piece_pixels_ = epilogue_.is_direct() ? output_[2] : std::min(output_[2], buffered);
    buffer_bytes_ = epilogue_.is_direct() ? 0 : round_up(piece_pixels_ * pixel_bytes, cache_line);
    if (const auto* conv = problem.as<Conv>()) {
      filter_slot_ = plain_input(conv->filter);
      constexpr std::array<int64_t, 2> none{0, 0};
      has_padding_ = !is_transposed(*conv) && (conv->window.pad_before != none || conv->window.pad_after != none);
    }
    thread_bytes_ = round_up(buffer_bytes_ + (has_padding_ ? pixel_bytes : 0), allocation_alignment);

    const Source& image = *sources_of(problem).front();
    if (size_of(image.dtype()) == 1) lowest_ = image.dtype() == DType::i8 ? -128 : 0;
  }

  /// Each thread's buffer and initial sums, and then the staged image.
  int64_t workspace_bytes() const { return threads_.size * thread_bytes_ + image_.staged_bytes(); }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const image = image_.start(arguments, workspace + threads_.size * thread_bytes_);
    const std::byte* const filter = filter_slot_ ? arguments.operands[*filter_slot_].pointer() : nullptr;
    const bool multiplies_padding = has_padding_ && !is_finite(filter);
    parallel_region(threads_, output_[0] * output_[1] * line_parts_, [&](TaskRange& tasks) {
      const Launch launch{arguments, image, filter, workspace + tasks.thread() * thread_bytes_, multiplies_padding};
      for (const int64_t task : tasks)
        run_line(launch, task / line_parts_, part_of(output_[2], line_parts_, task % line_parts_));
    });
  }

 private:
  struct Launch {
    const Arguments& arguments;
    const std::byte* image;
    const std::byte* filter;
    std::byte* scratch;
    bool multiplies_padding;
  };

  int64_t tap_weights() const { return group_ * merged_ * output_.back(); }

  bool is_finite(const std::byte* filter) const {
    Partial total;
    sum_.across(filter, {1, down_.size * across_.size * tap_weights()}, 0, &total);
    return std::isfinite(total.real);
  }

  /// For each filter, the sum of zero times each of its taps that lie on the padding.
  const std::byte* padding_sums(const Launch& launch, Interval rows, Interval columns) const {
    const int64_t size = size_of(type_);
    std::byte* const sums = launch.scratch + buffer_bytes_;
    std::fill_n(sums, output_.back() * size, std::byte{});
    for (int64_t tap = 0; tap < down_.size * across_.size; ++tap) {
      if (rows.contains(tap / across_.size) && columns.contains(tap % across_.size)) continue;
      for (int64_t weight = 0; weight < tap_weights(); ++weight) {
        if (std::isfinite(load_real(type_, launch.filter + (tap * tap_weights() + weight) * size))) continue;
        const int64_t channel = weight % output_.back();
        const int64_t filter = channel - channel % group_ + (channel + weight / output_.back()) % group_;
        store_real(type_, sums + filter * size, std::nan(""));
      }
    }
    return sums;
  }

  void run_line(const Launch& launch, int64_t number, Interval pixels) const {
    const Dims& strides = image_.layout().strides;
    const WindowSpan line = down_.span_from(number % output_[1], 1);
    const int64_t channels = output_.back();
    const int64_t size = size_of(type_);
    const std::byte* const image = launch.image + (number / output_[1] * strides[0] + line.pixel * strides[1]) * size;
    WindowRun run{.pixel_stride = across_.stride * strides[2],
                  .tap_row_stride = down_.pixel_step * strides[1],
                  .tap_column_stride = across_.pixel_step * strides[2],
                  .weight_row_stride = down_.tap_step * across_.size * tap_weights(),
                  .weight_column_stride = across_.tap_step * tap_weights(),
                  .group = group_,
                  .lowest = lowest_};
    const int64_t phases = across_.phases;
    for (int64_t first = pixels.first; first < pixels.end(); first += piece_pixels_) {
      const int64_t end = std::min(first + piece_pixels_, pixels.end());
      for (int64_t phase = first; phase < std::min(first + phases, end); ++phase) {
        for (int64_t at = phase; at < end; at += run.extent.rows * phases) {
          const WindowSpan span = across_.span_from(at, phases == 1 ? end - at : ceil_div(end - at, phases));
          const int64_t first_tap = line.taps.first * across_.size + span.taps.first;
          run.extent = {span.windows, channels};
          run.taps = {line.taps.size, span.taps.size};
          run.image = image + span.pixel * strides[2] * size;
          if (filter_slot_) run.weights = launch.filter + first_tap * tap_weights() * size;
          if (launch.multiplies_padding) run.initial = padding_sums(launch, line.taps, span.taps);
          run.divisor = static_cast<double>(std::max<int64_t>(line.divisor * span.divisor, 1));
          const Rows buffer{launch.scratch + (epilogue_.is_direct() ? 0 : (at - first) * channels * size), channels};
          run.post_ops = epilogue_.post_ops(launch.arguments, {number * output_[2] + at, 0}, buffer);
          run.post_ops.out.pitch *= phases;
          run.post_ops.addend.pitch *= phases;
          merges_&& span.windows > 1 && !launch.multiplies_padding ? run_merged(run) : kernel_(run);
        }
      }
      epilogue_.complete(launch.arguments, {number * output_[2] + first, 0}, {end - first, channels},
                         {launch.scratch, channels});
    }
  }

  void run_merged(WindowRun run) const {
    const int64_t elements = run.extent.count();
    const int64_t width = merged_ * run.extent.columns;
    run.pixel_stride = run.post_ops.out.pitch = width;
    run.extent = {elements / width, width};
    kernel_(run);
    const int64_t done_bytes = run.extent.count() * size_of(type_);
    run.image += done_bytes;
    run.post_ops.out.data += done_bytes;
    run.extent = {1, elements % width};
    kernel_(run);
  }

  ThreadBudget threads_;
  DType type_;
  WindowKernel kernel_;
  Reducer sum_;
  Dims output_;
  int group_;
  int64_t merged_;
  bool merges_;
  int64_t line_parts_;
  Epilogue epilogue_;
  AxisWindows down_;
  AxisWindows across_;
  ChannelsLastImage image_;
  int64_t piece_pixels_ = 0;  ///< So many of a line go through the epilogue together.
  int64_t lowest_ = std::numeric_limits<int64_t>::lowest();

  std::optional<int> filter_slot_;
  bool has_padding_ = false;

  int64_t buffer_bytes_ = 0;
  int64_t thread_bytes_ = 0;
};

}  // namespace

int64_t merged_pixels(const Machine& machine, const Problem& problem) {
  const int64_t lanes = machine.kernels->lanes(result_type(problem));
  const int64_t channels = problem.shape.back();
  if (group_size(problem) > 1 || 2 * channels > lanes) return 1;
  return channels == 1 ? 2 * lanes : lanes;  // The kernel's tile is two vectors wide.
}

Prepared prepare_sliding_window(const Machine& machine, const Problem& problem, int threads) {
  const auto launcher = std::make_shared<WindowLauncher>(machine, problem, threads);
  return {launcher, launcher->workspace_bytes()};
}

double sliding_window_cycles(const Machine& machine, const Problem& problem, int threads) {
  const Source& image = *sources_of(problem).front();
  const int64_t lanes = machine.kernels->lanes(result_type(problem));
  const AxisWindows down{problem, 0};
  const AxisWindows across{problem, 1};
  const double taps = mean_taps(down) * mean_taps(across);
  const double vector = (window_terms(problem, taps) + 3) * machine.kernels->vector_bytes / 56 +
                        epilogue_cycles(machine, problem) * real(lanes);
  const int64_t parts = line_parts(problem, threads);
  const int64_t pixels = ceil_div(problem.shape[2], parts);
  const int64_t vectors = merges_pixels(machine, problem) ? ceil_div(pixels * problem.shape[3], lanes)
                                                          : pixels * ceil_div(problem.shape[3], lanes);
  // A window on the padding runs alone, and so loads a weight for each product.
  const int64_t lone =
      across.phases > 1 ? 0 : std::min(pixels, 2 * across.pad_before / std::max(across.stride, across.dilation));
  // A planar output is stored in a tile for each vector of a line's channels. Pools were measured to hide that.
  constexpr double transposed_tile_cycles = 70;
  const bool is_planar = problem.outputs.front().operand.strides.back() > 1;
  const double storing =
      is_planar && problem.as<Conv>() != nullptr ? real(ceil_div(problem.shape[3], chunk)) * transposed_tile_cycles : 0;
  const double task = storing + real(3 * across.phases + lone) * span_cycles +
                      real(vectors + lone * ceil_div(problem.shape[3], lanes)) * vector;
  const bool stages = !input_in_place(problem, image, result_type(problem));
  return window_launch_cycles + (stages ? staging_cycles(machine, image, threads) : 0) +
         std::max(real(ceil_div(problem.shape[0] * problem.shape[1] * parts, threads)) * task,
                  traffic_cycles(machine, cost_of(problem).bytes, threads));
}

}  // namespace baton::cpu
