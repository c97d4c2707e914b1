// Pooling and depthwise convolution. A task is a line of output pixels, which is cut into runs whose windows all have
// the same taps inside the image, so that the kernel never tests for the padding.
#include <algorithm>

#include "core/text.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_a.hpp"
#include "problem/cost.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/simplify.hpp"

namespace baton::cpu {
namespace {

constexpr double window_launch_cycles = 100;
constexpr double run_cycles = 120;

/// The most bytes of results that wait for the rest of an epilogue, unless one pixel has more.
constexpr int64_t waiting_bytes = 16 << 10;

const Window& window_of(const Problem& problem) {
  return problem.as<Pool>() != nullptr ? problem.as<Pool>()->window : problem.as<Conv>()->window;
}

WindowOp window_op_of(const Problem& problem) {
  const auto* pool = problem.as<Pool>();
  if (pool == nullptr) return WindowOp::weighted_sum;
  return pool->pooling == Pooling::max ? WindowOp::max : WindowOp::average;
}

/// Neighbouring windows along one axis that cover the image alike.
struct WindowSpan {
  Interval windows;
  Interval taps;
  int64_t counted;  ///< Toward an average's divisor.
};

/// The windows along one axis of an image.
class AxisWindows {
 public:
  AxisWindows(const Problem& problem, int axis)
      : window_(window_of(problem)), axis_(axis), extent_(sources_of(problem).front()->shape[axis + 1]) {
    const auto* pool = problem.as<Pool>();
    counts_padding_ = pool != nullptr && pool->pooling == Pooling::average_with_padding;
    const int64_t room = extent_ + window_.pad_before[axis] - (window_.size[axis] - 1) * window_.dilation[axis];
    inside_ = {ceil_div(window_.pad_before[axis], window_.stride[axis]), 0};
    inside_.size =
        std::min(ceil_div(std::max<int64_t>(room, 0), window_.stride[axis]), problem.shape[axis + 1]) - inside_.first;
  }

  /// The run that starts at window `at`, with at most `longest` windows.
  WindowSpan run_from(int64_t at, int64_t longest) const {
    const int64_t size = window_.size[axis_];
    if (at >= inside_.first && at < inside_.end())
      return {{at, std::min(inside_.end() - at, longest)}, {0, size}, size};
    const int64_t start = at * window_.stride[axis_] - window_.pad_before[axis_];
    const Interval taps = taps_within(start, extent_);
    const int64_t before = window_.pad_before[axis_];
    return {
        {at, 1},
        taps,
        counts_padding_ ? taps_within(start + before, before + extent_ + window_.pad_after[axis_]).size : taps.size};
  }

 private:
  /// The taps of a window at `start` that lie at positions from 0 up to `end`.
  Interval taps_within(int64_t start, int64_t end) const {
    const int64_t dilation = window_.dilation[axis_];
    const int64_t first = ceil_div(std::max<int64_t>(-start, 0), dilation);
    const int64_t last = std::min(window_.size[axis_], ceil_div(std::max<int64_t>(end - start, 0), dilation));
    return first < last ? Interval{first, last - first} : Interval{};
  }

  Window window_;
  int axis_;
  int64_t extent_;
  bool counts_padding_;
  Interval inside_;  ///< The windows that lie wholly in the image.
};

/// Copies a depthwise filter to [r, s, c] in its held type. Its operands are the filter and the copy.
std::shared_ptr<const TileLauncher> make_filter_packer(const Machine& machine, const Operand& filter) {
  const Operand taps = with_axes(filter, {1, 2, 0});
  const Operand packed{row_major(taps.shape), held_type(filter.dtype)};
  return make_map(machine, simplify({Map{}, taps.shape, {taps}, {{Expr::read(0, filter.dtype), packed}}}), 1);
}

class WindowLauncher final : public Launcher {
 public:
  WindowLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        type_(result_type(problem)),
        kernel_(machine.kernels->window(window_op_of(problem), type_)),
        window_(window_of(problem)),
        output_(problem.shape),
        epilogue_(*machine.kernels, problem, {}),
        down_(problem, 0),
        across_(problem, 1) {
    const int64_t pixel_bytes = output_.back() * size_of(type_);
    longest_ = epilogue_.is_direct() ? output_[2] : ceil_div(waiting_bytes, pixel_bytes);
    thread_bytes_ = epilogue_.is_direct() ? 0 : round_up(longest_ * pixel_bytes, allocation_alignment);
    staged_offset_ = threads * thread_bytes_;

    const Source& image = *sources_of(problem).front();
    if (size_of(image.dtype()) == 1) lowest_ = image.dtype() == DType::i8 ? -128 : 0;
    image_slot_ = input_in_place(problem, image, type_);
    image_ = image_slot_ ? Layout{problem.inputs[*image_slot_]} : row_major(image.shape);
    if (!image_slot_) staging_.emplace(machine, problem.inputs, image, Operand{image_, type_}, threads);
    filter_offset_ =
        staged_offset_ + (image_slot_ ? 0 : round_up(element_count(image.shape) * size_of(type_), cache_line));
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, int threads) {
    const auto launcher = std::make_shared<WindowLauncher>(machine, problem, threads);
    Prepared prepared{launcher, launcher->filter_offset_};
    const auto* conv = problem.as<Conv>();
    if (conv == nullptr) return prepared;

    launcher->filter_slot_ = plain_input(conv->filter);
    const Operand& filter = problem.inputs[*launcher->filter_slot_];
    const int64_t bytes = element_count(filter.shape) * size_of(launcher->type_);
    if (filter.constant) {
      prepared.packings = {{*launcher->filter_slot_, "cpu depthwise taps", bytes, make_filter_packer(machine, filter)}};
    } else {
      launcher->filter_packer_ = make_filter_packer(machine, filter);
      prepared.workspace_bytes += bytes;
    }
    return prepared;
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    std::byte* const image = image_slot_ ? arguments.operands[*image_slot_].pointer() : workspace + staged_offset_;
    if (staging_) staging_->run(arguments, image);
    Address filter = filter_slot_ ? arguments.operands[*filter_slot_] : Address{};
    if (filter_packer_) {
      const std::array operands{filter, arguments.workspace + filter_offset_};
      filter_packer_->run({.operands = operands});
      filter = operands[1];
    }
    parallel_region(threads_, output_[0] * output_[1], [&](TaskRange& lines) {
      for (const int64_t line : lines) {
        run_line(arguments, line, image, filter.pointer(),
                 {workspace + lines.thread() * thread_bytes_, output_.back()});
      }
    });
  }

 private:
  /// In elements, of the first tap of a run's first window that is inside the image.
  int64_t offset_along(int axis, const WindowSpan& run) const {
    const int64_t at =
        run.windows.first * window_.stride[axis] - window_.pad_before[axis] + run.taps.first * window_.dilation[axis];
    return run.taps.size == 0 ? 0 : at * image_.strides[axis + 1];
  }

  void run_line(const Arguments& arguments, int64_t number, const std::byte* image, const std::byte* filter,
                Rows buffer) const {
    const WindowSpan line = down_.run_from(number % output_[1], 1);
    const int64_t channels = output_.back();
    const int64_t size = size_of(type_);
    image += (number / output_[1] * image_.strides[0] + offset_along(0, line)) * size;
    Interval waiting;
    for (WindowSpan run{}; run.windows.end() < output_[2];) {
      run = across_.run_from(run.windows.end(), longest_ - waiting.size);
      const Corner corner{number * output_[2] + run.windows.first, 0};
      const Extent extent{run.windows.size, channels};
      const Rows place{buffer.data + (epilogue_.is_direct() ? 0 : waiting.size * channels * size), buffer.pitch};
      const int64_t first_tap = line.taps.first * window_.size[1] + run.taps.first;
      kernel_({.extent = extent,
               .taps = {line.taps.size, run.taps.size},
               .image = image + offset_along(1, run) * size,
               .pixel_stride = window_.stride[1] * image_.strides[2],
               .tap_row_stride = window_.dilation[0] * image_.strides[1],
               .tap_column_stride = window_.dilation[1] * image_.strides[2],
               .weights = filter_slot_ ? filter + first_tap * channels * size : nullptr,
               .weight_row_stride = window_.size[1] * channels,
               .weight_column_stride = channels,
               .divisor = static_cast<double>(std::max<int64_t>(line.counted * run.counted, 1)),
               .lowest = lowest_,
               .post_ops = epilogue_.post_ops(arguments, corner, place)});
      waiting.size += extent.rows;
      if (waiting.size < longest_ && waiting.end() < output_[2]) continue;
      epilogue_.complete(arguments, {number * output_[2] + waiting.first, 0}, {waiting.size, channels}, buffer);
      waiting = {waiting.end(), 0};
    }
  }

  ThreadBudget threads_;
  DType type_;
  WindowKernel kernel_;
  Window window_;
  Dims output_;
  Epilogue epilogue_;
  AxisWindows down_;
  AxisWindows across_;
  int64_t longest_ = 0;  ///< Of a run.
  int64_t lowest_ = std::numeric_limits<int64_t>::lowest();

  std::optional<int> image_slot_;
  Layout image_;
  std::optional<Staging> staging_;
  std::optional<int> filter_slot_;
  std::shared_ptr<const TileLauncher> filter_packer_;

  // The workspace holds each seat's results, the staged image and the packed filter, each where it is needed.
  int64_t thread_bytes_ = 0;
  int64_t staged_offset_ = 0;
  int64_t filter_offset_ = 0;
};

void offer_window(const OfferContext& context, std::string_view family) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const Source& image = *sources_of(problem).front();
  const int64_t lanes = machine.kernels->lanes(result_type(problem));
  const Window& window = window_of(problem);
  const int64_t lines = problem.shape[0] * problem.shape[1];
  const double vector = static_cast<double>(window.size[0] * window.size[1] + 3) * machine.kernels->vector_bytes / 36 +
                        epilogue_cycles(machine, problem) * static_cast<double>(lanes);
  const double line =
      3 * run_cycles + static_cast<double>(problem.shape[2] * ceil_div(problem.shape[3], lanes)) * vector;
  const bool stages = !input_in_place(problem, image, result_type(problem));
  const double bytes = cost_of(problem).bytes;
  const auto cycles = [&](int threads) {
    return window_launch_cycles + (stages ? staging_cycles(machine, image, threads) : 0) +
           std::max(static_cast<double>(ceil_div(lines, threads)) * line, traffic_cycles(machine, bytes, threads));
  };
  context.add(family, "", cycles, WindowLauncher::prepare);
}

}  // namespace

void offer_pool(const OfferContext& context) { offer_window(context, "cpu.pool"); }

void offer_depthwise(const OfferContext& context) {
  constexpr std::string_view family = "cpu.depthwise";
  const Conv& conv = *context.problem->as<Conv>();
  if (conv.filter.shape[0] != conv.groups || conv.filter.shape.back() != 1) {
    return context.refuse(family, "needs one filter and one channel in each group");
  }
  if (!is_floating(conv.image.dtype())) return context.refuse(family, "needs floating inputs");
  if (conv.image_dilation != std::array<int64_t, 2>{1, 1}) return context.refuse(family, "does not dilate the image");
  if (!plain_input(conv.filter)) return context.refuse(family, "needs its filter in memory");
  offer_window(context, family);
}

}  // namespace baton::cpu
