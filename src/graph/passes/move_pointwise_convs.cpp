// A 1×1 convolution mixes channels, and a Resize or an average pool takes weighted means of pixels. The two commute,
// bias included, so this pass runs the convolution on whichever image is smaller. Segmentation heads enlarge several
// images and concatenate them first. Their convolution becomes a sum, with one term for each part.
//
// The trap is the rounding, which changes. So the pass stays away from results whose errors are amplified later.
#include <algorithm>

#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

// The inputs of `lower::Conv2d`, and the axis of a Conv's channels.
constexpr int pixels_slot = 0;
constexpr int filters_slot = 1;
constexpr int channel_axis = 3;

/// Each term of a sum writes the whole result, which costs about as much as this many channels of the convolution.
constexpr int64_t channels_saved_by_term = 32;

bool is_pointwise_conv(const Step& step) {
  const auto* conv = step.is<SymConv>() ? step.problem.as<SymConv>() : nullptr;
  if (conv == nullptr || !step.scalars.empty()) return false;
  const SymWindow& window = conv->window;
  const SymWindow one;
  return window.size == one.size && window.stride == one.stride && is_unpadded(window) &&
         conv->image_dilation == one.size && conv->groups == 1 && plain_input(conv->image) == pixels_slot &&
         plain_input(conv->filter) == filters_slot && is_floating(conv->image.dtype()) &&
         conv->image.dtype() == step.problem.outputs.front().operand.dtype;
}

int64_t typical_pixels(const SymDims& shape) { return typical(shape[1] * shape[2]); }

class ConvMover {
 public:
  explicit ConvMover(Program& program) : program_(program), usage_(program), sensitivity_(program) {}

  int move_all(bool splits) {
    for (int number = 0; number < std::ssize(program_.steps); ++number) {
      const Step& step = program_.steps[number];
      const bool is_conv = is_pointwise_conv(step);
      if ((!is_conv && !step.is<SymPool>()) || !is_free(number) || sensitivity_.of_array(step.outputs.front().array))
        continue;
      const int writer = sole_writer(step.inputs.front());
      if (writer < 0 || replacements_.contains(writer)) continue;
      const Step& first = program_.steps[writer];
      std::vector<Step> steps = !is_conv                        ? after_pool(first, step)
                                : first.ops.front() == "resize" ? before_resize(first, step)
                                : splits                        ? for_each_part(first, step)
                                                                : std::vector<Step>{};
      if (steps.empty()) continue;
      replacements_[writer] = {};
      replacements_[number] = std::move(steps);
    }
    return program_.replace_steps(std::move(replacements_)) / 2;
  }

 private:
  bool is_free(int number) const {
    const Step& step = program_.steps[number];
    return usage_.is_movable(step) && step.policy.empty() && step.outputs.size() == 1;
  }

  /// The step that writes `ref`, if that may be replaced and has no other reader. Otherwise -1.
  int sole_writer(const Ref& ref) const {
    const bool is_private = program_.is_temporary(ref) && is_zero(ref.offset) && usage_.readers(ref).size() == 1;
    return is_private && is_free(usage_.writer(ref)) ? usage_.writer(ref) : -1;
  }

  /// Gives the step a new row-major result of the problem's shape.
  void renew_output(Step& step) {
    SymOperand& result = step.problem.outputs.front().operand;
    result = viewed(result, row_major(step.problem.shape));
    step.outputs = {program_.add({.bytes = element_count(result.shape) * size_of(result.dtype)})};
  }

  /// `step`, a convolution, on other pixels.
  Step convolving(Step step, const Ref& ref, const SymOperand& image) {
    SymProblem& problem = step.problem;
    for (const int axis : {1, 2}) problem.shape[axis] = image.shape[axis];
    step.inputs[pixels_slot] = ref;
    problem.inputs[pixels_slot] = image;
    std::get<SymConv>(problem.kind).image.shape = image.shape;
    for (SymOperand& bias : std::span{problem.inputs}.subspan(filters_slot + 1)) bias.shape = problem.shape;
    renew_output(step);
    return step;
  }

  static void store_as(Step& step, const Step& original, const Dims& axes) {
    step.outputs = original.outputs;
    step.problem.outputs.front().operand = with_axes(original.problem.outputs.front().operand, axes);
  }

  std::vector<Step> after_pool(const Step& conv, Step pool) {
    const Step original = pool;
    auto& core = std::get<SymPool>(pool.problem.kind);
    // The weights of a mean that counts its padding don't add up to 1.
    const bool takes_means = core.pooling != Pooling::max && has_plain_output(pool.problem) &&
                             plain_input(core.image) && is_unpadded(core.window);
    if (!takes_means || !is_pointwise_conv(conv) || core.window.stride == SymWindow{}.stride ||
        !same_elements(pool.problem.inputs.front(), conv.problem.outputs.front().operand)) {
      return {};
    }
    pool.inputs = {conv.inputs[pixels_slot]};
    pool.problem.inputs = {conv.problem.inputs[pixels_slot]};
    core.image.shape = pool.problem.inputs.front().shape;
    pool.problem.shape[channel_axis] = core.image.shape[channel_axis];
    renew_output(pool);
    Step moved = convolving(conv, pool.outputs.front(), pool.problem.outputs.front().operand);
    store_as(moved, original, identity_axes(4));
    return {std::move(pool), std::move(moved)};
  }

  /// `operand`, which has the axes of `writer`'s result, with those of `image`, which is a Conv's view of that result.
  static std::optional<SymOperand> as_image(const SymOperand& operand, const Step& writer, SymOperand image) {
    const std::optional<Dims> axes = Reindexing{writer.problem.outputs.front().operand, image}.reader_axes();
    if (!axes || operand.dtype != image.dtype) return std::nullopt;
    for (int axis = 0; axis < axes->size(); ++axis) {
      const auto own = static_cast<int>((*axes)[axis]);
      if (own < 0 && !is_one(operand.shape[axis])) return std::nullopt;
      if (own < 0) continue;
      image.shape[own] = operand.shape[axis];
      image.strides[own] = operand.strides[axis];
    }
    return image;
  }

  /// The image before `resize`, if that only enlarges the plane of `image`, and `conv` gains by coming first.
  static std::optional<SymOperand> before_enlarging(const Step& resize, const SymOperand& image, const Step& conv) {
    if (!resize.is<Map>() || resize.ops.front() != "resize" || contains(output_values(resize.problem), Op::read))
      return std::nullopt;
    std::optional<SymOperand> small = as_image(resize.problem.inputs.front(), resize, image);
    const bool gains = small && known_equal(small->shape[0], image.shape[0]) &&
                       known_equal(small->shape[channel_axis], image.shape[channel_axis]) &&
                       2 * typical_pixels(small->shape) <= typical_pixels(image.shape) &&
                       typical(image.shape[channel_axis]) >= channels_saved_by_term &&
                       typical(conv.problem.shape[channel_axis]) <= 2 * typical(image.shape[channel_axis]);
    return gains ? small : std::nullopt;
  }

  std::vector<Step> before_resize(Step resize, const Step& conv) {
    const SymOperand& image = conv.problem.inputs[pixels_slot];
    const std::optional<SymOperand> small = before_enlarging(resize, image, conv);
    if (!small) return {};
    const Dims axes = Reindexing{resize.problem.outputs.front().operand, image}.reader_axes().value();
    Step moved = convolving(conv, resize.inputs.front(), *small);
    resize.inputs.front() = moved.outputs.front();
    resize.problem.inputs.front() = with_axes(moved.problem.outputs.front().operand, axes);
    store_as(resize, conv, axes);
    resize.problem.shape = resize.problem.outputs.front().operand.shape;
    return {std::move(moved), std::move(resize)};
  }

  /// A convolution of each part of `concat`, and their sum. A later round moves those of enlarged parts.
  std::vector<Step> for_each_part(const Step& concat, const Step& conv) {
    if (!concat.is<Map>() || concat.ops.front() != "concat") return {};
    const SymOperand& image = conv.problem.inputs[pixels_slot];
    std::vector<Step> terms;
    std::vector<Step> enlarged;
    SymInt first_channel = 0;
    int64_t saved = 0;
    for (int slot = 0; slot < std::ssize(concat.inputs); ++slot) {
      const std::optional<SymOperand> part = as_image(concat.problem.inputs[slot], concat, image);
      if (!part || !known_equal(part->shape.slice(0, channel_axis), image.shape.slice(0, channel_axis))) return {};
      const int writer = sole_writer(concat.inputs[slot]);
      const bool shrinks = writer >= 0 && before_enlarging(program_.steps[writer], *part, conv);
      saved += (shrinks ? typical(part->shape[channel_axis]) * 3 / 4 : 0) - channels_saved_by_term;

      Step& term = (shrinks ? enlarged : terms).emplace_back(convolving(conv, concat.inputs[slot], *part));
      SymOperand& filters = term.problem.inputs[filters_slot];
      term.inputs[filters_slot].offset += first_channel * filters.strides[channel_axis] * size_of(filters.dtype);
      filters.shape[channel_axis] = part->shape[channel_axis];
      std::get<SymConv>(term.problem.kind).filter.shape = filters.shape;
      first_channel += part->shape[channel_axis];
      if (slot == 0) continue;
      term.problem.outputs.front().value = Expr::result(0, result_type(term.problem));
      term.compact();
    }
    if (saved < 0) return {};

    // The full-sized terms come last, so that each adds the sum so far in its epilogue.
    terms.insert(terms.begin(), enlarged.begin(), enlarged.end());
    std::vector<Step> steps{terms.front()};
    for (const Step& term : std::span{terms}.subspan(1)) {
      const SymOperand& each = term.problem.outputs.front().operand;
      Step sum{.name = conv.name, .ops = {"add"}, .problem = {.shape = each.shape}, .nodes = conv.nodes};
      const Expr earlier = sum.read(steps.back().outputs.front(), each);
      sum.problem.outputs = {{sum.read(term.outputs.front(), each) + earlier, each}};
      renew_output(sum);
      steps.insert(steps.end(), {term, sum});
    }
    store_as(steps.back(), conv, identity_axes(4));
    return steps;
  }

  Program& program_;
  Usage usage_;
  Sensitivity sensitivity_;
  std::map<int, std::vector<Step>> replacements_;
};

}  // namespace

int move_pointwise_convs(Program& program, bool is_host) {
  const auto resamples = [](const Step& step) { return step.is<SymPool>() || step.ops.front() == "resize"; };
  if (std::ranges::none_of(program.steps, resamples) || std::ranges::none_of(program.steps, is_pointwise_conv))
    return 0;
  int count = 0;
  // On a GPU, more launches would cost what the sum saves.
  while (const int moved = ConvMover{program}.move_all(is_host)) count += moved;
  return count;
}

}  // namespace baton
