// Group norm and instance norm of a channels-last image, without a transpose.
//
// One group's elements are then a few channels of every pixel. A Reduce that goes through them several times would use
// a fraction of each cache line, and a GPU would have only one block for each group. So the norm becomes three steps:
//
// 1. For each channel in each line of pixels, the sums of `x - pivot` and of its square, in one pass. The pivot is the
//    line's middle element. It is close to the mean, so little cancels later, and a constant line sums to exactly 0.
//    A signal is one long line, and so is an image in a CPU's cache. Its pivot could be an outlier, so a second pass
//    takes the squares about its mean.
// 2. Those merged for each group, by Chan's formula. This step is small.
// 3. A Map that normalises, and later fuses with the activation.
//
// The trap is that the Map can only fuse if its operands have strides over plain channels. So step 2 repeats each
// group's statistics for all its channels.
#include <utility>

#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// One GPU block normalises a group of up to this many elements faster than three launches do, if its channels fill
/// vectors.
constexpr int64_t most_elements_in_block = 4 << 10;
constexpr int64_t least_channels_in_block = 8;

// The inputs and the scalar of `lower::Normalize`.
constexpr int image_slot = 0;
constexpr int weight_slot = 1;
constexpr int bias_slot = 2;
constexpr int epsilon_slot = 0;

/// The problem's axes that count pixels, outermost first. There are none unless the groups lie within each pixel.
Dims pixel_axes(const SymProblem& problem) {
  const SymOperand& image = problem.inputs[image_slot];
  const int kept = image.rank() - problem.as<Reduce>()->axes;
  if (kept == 0) return {};
  // A single group is the whole pixel, so its channels are the innermost axis.
  int channels = is_one(image.shape[kept - 1]) ? image.rank() - 1 : kept - 1;
  while (channels >= kept && is_one(image.shape[channels])) --channels;
  Dims axes;
  for (int axis = kept; axis < image.rank(); ++axis) {
    if (is_one(image.shape[axis]) || typical(image.strides[axis]) <= typical(image.strides[channels])) continue;
    if (!is_zero(problem.inputs[weight_slot].strides[axis]) || !is_zero(problem.inputs[bias_slot].strides[axis]))
      return {};
    axes.push_back(axis);
  }
  return axes;
}

bool should_split(const Usage& usage, const Step& step, bool is_host) {
  const bool is_norm = step.ops.front() == "group_norm" || step.ops.front() == "instance_norm";
  if (!is_norm || !step.is<Reduce>() || step.inputs.size() != 3 || !step.policy.empty() || !usage.is_movable(step))
    return false;
  const SymDims& shape = step.problem.shape;
  const Dims pixels = pixel_axes(step.problem);
  if (pixels.empty()) return false;
  const SymInt group = step.problem.as<Reduce>()->row_length(shape);
  int64_t channels = typical(group);
  for (const int64_t axis : pixels) channels /= std::max<int64_t>(typical(shape[static_cast<int>(axis)]), 1);
  const int64_t most = most_elements_in_block / (channels < least_channels_in_block ? least_channels_in_block : 1);
  // A free length may be far above its typical value, as that of a waveform is.
  return (is_host || group.fixed().value_or(most + 1) > most) && group > 0;
}

std::vector<SymOperand*> operands_of(Step& step) {
  std::vector<SymOperand*> operands;
  operands.reserve(step.operand_count());
  for (int slot = 0; slot < step.operand_count(); ++slot) operands.push_back(&step.operand_at(slot));
  return operands;
}

/// The norm with its one line cut into several, which give a GPU more blocks. Their length is the width that the
/// image's writer saw, or else a factor of a fixed length.
Step with_more_lines(Step norm, const Step* writer) {
  constexpr int64_t longest_line = 256;
  constexpr int64_t shortest_line = 16;
  const auto axis = static_cast<int>(pixel_axes(norm.problem).front());
  SymDims& shape = norm.problem.shape;
  std::vector<SymInt> widths;
  if (writer != nullptr && writer->is<SymConv>()) widths.push_back(writer->problem.shape[2]);
  for (int64_t width = longest_line; width >= shortest_line; --width) widths.emplace_back(width);
  for (const SymInt width : widths) {
    const std::optional<SymInt> lines = is_zero(width) ? std::nullopt : exact_quotient(shape[axis], width);
    if (!lines || is_one(*lines) || typical(width) < shortest_line || shape.size() == max_rank) continue;
    shape[axis] = *lines;
    shape.insert(axis + 1, width);
    ++std::get<Reduce>(norm.problem.kind).axes;
    for (SymOperand* operand : operands_of(norm)) {
      operand->shape = shape;
      operand->strides.insert(axis, operand->strides[axis] * width);
    }
    break;
  }
  return norm;
}

bool has_adjacent_lines(Step& norm, int down, int across) {
  return std::ranges::all_of(operands_of(norm), [&](const SymOperand* operand) {
    return known_equal(operand->strides[down], operand->strides[across] * operand->shape[across]);
  });
}

/// The norm with all its lines joined, unless the image is known to outgrow a CPU's caches. Step 2 is then trivial.
Step with_one_line(Step norm) {
  constexpr int64_t most_cached_elements = 4 << 20;
  SymDims& shape = norm.problem.shape;
  if (element_count(shape).fixed() > most_cached_elements) return norm;
  for (Dims pixels = pixel_axes(norm.problem); pixels.size() > 1; pixels.erase(0)) {
    const auto down = static_cast<int>(pixels[0]);
    const auto across = static_cast<int>(pixels[1]);
    if (!has_adjacent_lines(norm, down, across)) break;
    shape[across] *= std::exchange(shape[down], 1);
    for (SymOperand* operand : operands_of(norm)) operand->shape = shape;
  }
  return norm;
}

/// The norm with neighbouring lines of a large 16-bit image joined into one. Step 2 has only a block for each group,
/// and its time grows with the count of lines. A longer line costs some of f32's accuracy, which such an image lacks.
Step with_fewer_lines(Step norm) {
  constexpr int64_t most_lines = 64;
  constexpr int64_t most_joined = 8;
  constexpr int64_t least_sums = 8 << 10;  // So many keep a GPU busy in step 1.
  SymProblem& problem = norm.problem;
  const Dims pixels = pixel_axes(problem);
  const auto down = static_cast<int>(pixels[pixels.size() - 2]);
  const auto across = static_cast<int>(pixels.back());
  if (!is_16_bit(problem.inputs[image_slot].dtype) || !has_adjacent_lines(norm, down, across)) return norm;
  for (int64_t joined = 2; joined <= most_joined; joined *= 2) {
    SymDims& shape = problem.shape;
    const std::optional<SymInt> lines = exact_quotient(shape[down], 2);
    if (!lines || typical(shape[down]) <= most_lines || typical(element_count(shape) / shape[across]) < 2 * least_sums)
      break;
    shape[down] = *lines;
    shape[across] *= 2;
    for (SymOperand* operand : operands_of(norm)) {
      operand->shape = shape;
      operand->strides[down] *= 2;
    }
  }
  return norm;
}

class SplitNorm {
 public:
  SplitNorm(Program& program, const Step& norm)
      : program_(program),
        norm_(norm),
        image_(norm.problem.inputs[image_slot]),
        pixel_axes_(pixel_axes(norm.problem)),
        line_axis_(static_cast<int>(pixel_axes_.back())) {
    SymDims shape = image_.shape;
    shape[line_axis_] = 1;
    by_line_ = {dense_in_order(shape, memory_order(image_)), compute_type(image_.dtype)};
  }

  std::vector<Step> steps() {
    Step lines = line_statistics();
    Step groups = group_statistics(lines);
    Step normalised = normalise(groups);
    return {std::move(lines), std::move(groups), std::move(normalised)};
  }

 private:
  bool is_one_line() const { return pixel_axes_.size() == 1; }

  Step new_step(std::string_view op, const SymDims& shape) const {
    return {.name = norm_.name, .ops = {op}, .problem = {.shape = shape}, .tuning = norm_.tuning, .nodes = norm_.nodes};
  }

  void add_output(Step& step, const Expr& value, const SymOperand& operand) {
    step.problem.outputs.push_back({value, operand});
    step.outputs.push_back(program_.add({.bytes = element_count(operand.shape) * size_of(operand.dtype)}));
  }

  static Expr sum(Step& step, const Expr& value) {
    std::vector<Reduction>& reductions = std::get<Reduce>(step.problem.kind).reductions;
    reductions.push_back({Combine::sum, value});
    return Expr::result(static_cast<int>(reductions.size()) - 1, reductions.back().dtype());
  }

  /// The residuals' mean is added, which makes the mean of equal values exact.
  static Expr mean_of(Step& step, const Expr& value) {
    const Expr count =
        step.scalar(step.problem.as<Reduce>()->row_length(step.problem.shape), compute_type(value.dtype()));
    const Expr rough = sum(step, value) / count;
    return rough + (sum(step, value - rough) / count);
  }

  /// The middle element of each line, at each index of `shape`.
  Expr pivot(Step& step, const SymDims& shape, const Dims& order) const {
    Ref middle = norm_.inputs[image_slot];
    middle.offset += image_.shape[line_axis_] / 2 * image_.strides[line_axis_] * size_of(image_.dtype);
    SymOperand operand = viewed(image_, {shape, image_.strides});
    operand.strides[line_axis_] = 0;
    return step.read(middle, with_axes(operand, order));
  }

  Step line_statistics() {
    Dims order = memory_order(image_);
    order.erase(static_cast<int>(std::ranges::find(order, line_axis_) - order.begin()));
    order.push_back(line_axis_);
    Step step = new_step("line_statistics", permuted(image_.shape, order));
    step.problem.kind = Reduce{};
    const Expr x = step.read(norm_.inputs[image_slot], with_axes(image_, order));
    const Expr shifted = x - pivot(step, image_.shape, order);
    const Expr total = sum(step, shifted);
    const Expr spread =
        is_one_line() ? shifted - (total / step.scalar(image_.shape[line_axis_], by_line_.dtype)) : shifted;
    add_output(step, total, with_axes(by_line_, order));
    add_output(step, sum(step, spread * spread), with_axes(by_line_, order));
    return step;
  }

  /// Its outputs are the mean, the scale, and the bias unless that is 0.
  Step group_statistics(const Step& lines) {
    Step step = new_step("group_statistics", by_line_.shape);
    step.problem.kind = Reduce{.axes = norm_.problem.as<Reduce>()->axes};
    const auto parameter = [&](int slot) {
      const SymOperand& operand = norm_.problem.inputs[slot];
      return promoted(step.read(norm_.inputs[slot], viewed(operand, {by_line_.shape, operand.strides})),
                      by_line_.dtype);
    };
    const Expr line_length = step.scalar(image_.shape[line_axis_], by_line_.dtype);
    const Expr line_sum = step.read(lines.outputs[0], by_line_);
    const Expr shift = line_sum * (constant_like(line_length, 1) / line_length);
    const Expr line_mean = pivot(step, by_line_.shape, identity_axes(by_line_.rank())) + shift;
    const Expr given_squares = step.read(lines.outputs[1], by_line_);
    const Expr line_squares = is_one_line() ? given_squares : given_squares - (line_sum * shift);
    const Expr mean = mean_of(step, line_mean);
    const Expr deviation = line_mean - mean;
    const Expr squares = sum(step, line_squares + (deviation * deviation * line_length));
    const Expr count = step.scalar(norm_.problem.as<Reduce>()->row_length(image_.shape), by_line_.dtype);
    const Expr epsilon = step.scalar(norm_.scalars[epsilon_slot], by_line_.dtype);
    add_output(step, mean, by_line_);
    add_output(step, parameter(weight_slot) / call(Op::sqrt, {(squares / count) + epsilon}), by_line_);

    const auto bias = small_constant(program_, norm_.inputs[bias_slot], norm_.problem.inputs[bias_slot].dtype);
    if (!bias || std::ranges::count(*bias, 0.0) < std::ssize(*bias)) add_output(step, parameter(bias_slot), by_line_);
    return step;
  }

  Step normalise(const Step& groups) const {
    Step step = new_step(norm_.ops.front(), image_.shape);
    // Every line has the same statistics, so all read the first line's.
    SymOperand by_channel = viewed(by_line_, {image_.shape, by_line_.strides});
    for (const int64_t axis : pixel_axes_) by_channel.strides[static_cast<int>(axis)] = 0;
    const auto statistic = [&](int number) { return step.read(groups.outputs[number], by_channel); };
    const Expr x = step.read(norm_.inputs[image_slot], image_);
    const Expr centred = x - statistic(0);
    const Expr scaled = centred * statistic(1);
    step.problem.outputs = {
        {groups.outputs.size() > 2 ? scaled + statistic(2) : scaled, norm_.problem.outputs.front().operand}};
    step.outputs = norm_.outputs;
    return step;
  }

  Program& program_;
  const Step& norm_;
  SymOperand image_;
  Dims pixel_axes_;
  int line_axis_;
  SymOperand by_line_;  ///< One value for each channel of each line.
};

}  // namespace

int split_group_norms(Program& program, bool is_host) {
  if (std::ranges::none_of(program.steps, &Step::is<Reduce>)) return 0;
  const Usage usage{program};
  std::map<int, std::vector<Step>> replacements;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    if (!should_split(usage, step, is_host)) continue;
    const int writer = usage.writer(step.inputs[image_slot]);
    const Step norm = is_host ? with_one_line(step)
                      : pixel_axes(step.problem).size() > 1
                          ? with_fewer_lines(step)
                          : with_more_lines(step, writer < 0 ? nullptr : &program.steps[writer]);
    replacements[number] = SplitNorm{program, norm}.steps();
  }
  return program.replace_steps(std::move(replacements));
}

}  // namespace baton
