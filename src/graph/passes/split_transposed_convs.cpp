// A transposed convolution as a sub-pixel convolution: an ordinary one that computes all phases of the stride as more
// filters, and a Map that interleaves them (depth to space). That Map later fuses with whatever follows it.
//
// Where the stride does not divide the window, the first phases have one tap more than the others. Padding those
// others' filters with zeros would spread an infinite pixel, so each such set of phases gets a convolution of its own.
//
// The trap is that these convolutions multiply the zeros of their padding, and a transposed one must not. So the pass
// takes only constant weights that are all finite. The rest runs by col2im (routing/composite/convolution_forms.hpp).
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// Fewer channels would not fill a tensor core's instruction. Narrow groups have kernels of their own, which only repay
/// a single set of phases.
constexpr int64_t least_channels = 8;
constexpr int64_t least_channels_in_group = 3;
/// With fewer filters, one product for all taps is faster than a convolution for each set of phases.
constexpr int64_t least_filters_for_several_sets = 5;

/// The phases from `first` on that have `taps` taps each. Output position `q * stride + phase` has that phase.
struct Phases {
  int64_t first;
  int64_t count;
  int64_t taps;
};

struct Axis {
  Axis(const SymConv& conv, int axis)
      : size(conv.window.size[axis]),
        stride(conv.image_dilation[axis]),
        crop(size - 1 - conv.window.pad_before[axis].pinned()),
        overhang(conv.window.pad_after[axis].pinned() / stride),
        position(Expr::index(axis + 1) + crop) {}

  std::vector<Phases> phase_sets() const {
    const int64_t longer = size % stride;
    if (longer == 0) return {{0, stride, size / stride}};
    return {{0, longer, (size / stride) + 1}, {longer, stride - longer, size / stride}};
  }

  /// The transposed convolution's tap that is tap `tap` of the set's phase number `phase`.
  Expr original_tap(const Phases& phases, const Expr& phase, const Expr& tap) const {
    return (tap * stride) - phase + (size - 1 - phases.first - ((phases.taps - 1) * stride));
  }

  Expr pixel() const { return position / stride; }
  Expr phase() const { return position - (pixel() * stride); }

  int64_t size;
  int64_t stride;
  int64_t crop;      ///< The positions that are cut from the start of the output.
  int64_t overhang;  ///< How many more pixels each phase has than the input.
  Expr position;     ///< Of the output's pixel, before cropping.
};

bool can_split(const Program& program, const Usage& usage, const Step& step) {
  if (!step.is<SymConv>() || !step.policy.empty() || !usage.is_movable(step)) return false;
  const SymConv& conv = *step.problem.as<SymConv>();
  if (conv.image_dilation == SymConv{}.image_dilation || contains(conv.filter.value, Op::read)) return false;
  const bool has_one_set =
      conv.window.size[0] % conv.image_dilation[0] == 0 && conv.window.size[1] % conv.image_dilation[1] == 0;
  const int64_t least = conv.groups > 1 && has_one_set ? least_channels_in_group : least_channels;
  if (!is_fixed(conv.filter.shape) || conv.filter.shape.back() < least || conv.filter.shape[0] == 0) return false;
  for (const int axis : {0, 1}) {
    const SymWindow& window = conv.window;
    if (window.size[axis] % conv.image_dilation[axis] != 0 && conv.filter.shape[0] < least_filters_for_several_sets)
      return false;
    const std::optional<int64_t> before = window.pad_before[axis].fixed();
    if (!before || *before >= window.size[axis] || !window.pad_after[axis].fixed()) return false;
    if (window.dilation[axis] > 1 || window.stride[axis] > 1 || window.size[axis] < conv.image_dilation[axis])
      return false;
  }
  const auto is_bias = [&](int slot) {
    return program.is_fixed_constant(step, slot) &&
           is_one(element_count(without_broadcast(step.problem.inputs[slot]).shape.slice(0, 3)));
  };
  const auto is_finite = [&](int slot) { return is_finite_constant(program, step, slot); };
  return std::ranges::all_of(inputs_used_by(output_values(step.problem)), is_bias) &&
         std::ranges::all_of(inputs_used_by({&conv.filter.value, 1}), is_finite);
}

/// A row-major constant of `shape`, whose elements are `value`, an Expr of the step's inputs.
Ref constant_of(Program& program, const Step& step, const Expr& value, const SymDims& shape) {
  Step recipe{.problem = {Map{}, shape, step.problem.inputs, {{value, {row_major(shape), value.dtype()}}}},
              .inputs = step.inputs};
  recipe.compact();
  return program.add({.role = Role::constant, .constant = program.recipe_for(recipe)});
}

/// Several sets of phases would each transpose a planar image for themselves. This lets them share one copy.
Step with_channels_last(Program& program, Step step, std::vector<Step>& steps) {
  const SymConv& conv = *step.problem.as<SymConv>();
  const std::optional<int> slot = plain_input(conv.image);
  const bool has_one_set = Axis{conv, 0}.phase_sets().size() * Axis{conv, 1}.phase_sets().size() == 1;
  if (has_one_set || !slot || is_one(step.problem.inputs[*slot].strides.back())) return step;
  SymOperand& image = step.problem.inputs[*slot];
  Step copy{.name = step.name, .ops = {"copy"}, .problem = {.shape = image.shape}, .nodes = step.nodes};
  const Expr pixel = copy.read(step.inputs[*slot], image);
  image = viewed(image, row_major(image.shape));
  step.inputs[*slot] = program.add({.bytes = element_count(image.shape) * size_of(image.dtype)});
  copy.problem.outputs = {{pixel, image}};
  copy.outputs = {step.inputs[*slot]};
  steps.push_back(std::move(copy));
  return step;
}

class SubPixel {
 public:
  SubPixel(Program& program, const Step& step)
      : program_(program),
        step_(step),
        conv_(*step.problem.as<SymConv>()),
        down_(conv_, 0),
        across_(conv_, 1),
        filters_(conv_.filter.shape[0].pinned() / conv_.groups) {}

  void append_to(std::vector<Step>& steps) {
    Step shuffle{.name = step_.name, .ops = {"depth_to_space"}, .outputs = step_.outputs, .nodes = step_.nodes};
    const auto choose = [](const Axis& axis, const auto& value_for) {
      const std::vector<Phases> sets = axis.phase_sets();
      Expr longer = value_for(sets.front());
      if (sets.size() == 1) return longer;
      const Expr is_longer = call(Op::less, {axis.phase(), Expr::constant(sets.back().first, DType::i64)});
      return select(is_longer, longer, value_for(sets.back()));
    };
    const Expr value = choose(down_, [&](const Phases& rows) {
      return choose(across_, [&](const Phases& columns) {
        steps.push_back(convolution(rows, columns));
        return load_phase(shuffle, steps.back(), rows, columns);
      });
    });
    // The groups get an axis of their own, so that a filter stays a plain index, and kernels load vectors of them.
    SymOperand output = step_.problem.outputs.front().operand;
    if (conv_.groups > 1) {
      output.shape.back() = filters_;
      output.shape.insert(3, conv_.groups);
      output.strides.insert(3, output.strides.back() * filters_);
    }
    shuffle.problem.shape = output.shape;
    shuffle.problem.outputs = {{value, output}};
    steps.push_back(std::move(shuffle));
  }

 private:
  /// Its filters are [group, phase along y, phase along x, filter in the group].
  Step convolution(const Phases& rows, const Phases& columns) {
    const SymDims filters{conv_.groups, rows.count, columns.count, filters_};
    const Expr original_filter = (Expr::index(0) * filters_) + Expr::index(3);
    const std::vector<Expr> original{original_filter, down_.original_tap(rows, Expr::index(1), Expr::index(4)),
                                     across_.original_tap(columns, Expr::index(2), Expr::index(5)), Expr::index(6)};
    const Expr weight = rewrite(conv_.filter.value, [&](const Expr& node) {
      return node.op() == Op::index ? std::optional{original[node.slot()]} : std::nullopt;
    });
    const SymDims shape{element_count(filters), rows.taps, columns.taps, conv_.filter.shape.back()};

    Step part = step_;
    SymProblem& problem = part.problem;
    const SymDims& image = conv_.image.shape;
    problem.shape = {image[0], image[1] + down_.overhang, image[2] + across_.overhang, shape[0]};
    part.inputs.push_back(constant_of(program_, step_, weight,
                                      {filters[0], filters[1], filters[2], filters[3], shape[1], shape[2], shape[3]}));
    problem.kind = SymConv{.image = conv_.image,
                           .filter = {add_input(problem, {row_major(shape), weight.dtype()}), shape},
                           .window = {.size = {rows.taps, columns.taps},
                                      .pad_before = {rows.taps - 1, columns.taps - 1},
                                      .pad_after = {down_.overhang, across_.overhang}},
                           .groups = conv_.groups};
    for (const int slot : inputs_used_by(output_values(problem))) {
      Step source{.problem = {.inputs = {without_broadcast(problem.inputs[slot])}}, .inputs = {part.inputs[slot]}};
      SymOperand& bias = source.problem.inputs.front();
      bias = viewed(bias, {filters, {bias.strides.back() * filters_, 0, 0, bias.strides.back()}});
      part.inputs[slot] = constant_of(program_, source, Expr::read(0, bias.dtype), filters);
      problem.inputs[slot] = viewed(bias, {problem.shape, {0, 0, 0, 1}});
    }
    SymOperand& output = problem.outputs.front().operand;
    output = viewed(output, row_major(problem.shape));
    part.outputs = {program_.add({.bytes = element_count(problem.shape) * size_of(output.dtype)})};
    part.compact();
    return part;
  }

  Expr load_phase(Step& shuffle, const Step& part, const Phases& rows, const Phases& columns) const {
    const SymOperand& stored = part.problem.outputs.front().operand;
    const SymDims& shape = stored.shape;
    const SymLayout by_phase =
        row_major<SymInt>({shape[0], shape[1], shape[2], conv_.groups, rows.count, columns.count, filters_});
    shuffle.inputs.push_back(part.outputs.front());
    const int slot = add_input(shuffle.problem, viewed(stored, by_phase)).slot();
    const Expr group = conv_.groups == 1 ? Expr::constant(0, DType::i64) : Expr::index(3);
    const Expr filter = Expr::index(conv_.groups == 1 ? 3 : 4);
    return Expr::load(slot, stored.dtype,
                      {Expr::index(0), down_.pixel(), across_.pixel(), group, down_.phase() - rows.first,
                       across_.phase() - columns.first, filter});
  }

  Program& program_;
  const Step& step_;
  const SymConv& conv_;
  Axis down_;
  Axis across_;
  int64_t filters_;  ///< In a group.
};

}  // namespace

int split_transposed_convs(Program& program) {
  if (std::ranges::none_of(program.steps, &Step::is<SymConv>)) return 0;
  const Usage usage{program};
  std::map<int, std::vector<Step>> replacements;
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    if (!can_split(program, usage, step)) continue;
    std::vector<Step>& steps = replacements[number];
    SubPixel{program, with_channels_last(program, step, steps)}.append_to(steps);
  }
  return program.replace_steps(std::move(replacements));
}

}  // namespace baton
