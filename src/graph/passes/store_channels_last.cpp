// A convolution wants the channels of each pixel side by side, and otherwise transposes its image first. An image that
// comes from a reshape, or from arithmetic on a planar one, is planar only by default. This pass has its writer store
// it channels-last, which saves one transposition, or two if the writer's own input was channels-last.
#include "graph/ir/reindex.hpp"
#include "graph/ir/split_axis.hpp"
#include "graph/passes/passes.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// The routes for fewer channels read planes as they are, or copy the image in any case.
constexpr int64_t least_interleaved_channels = 8;

/// Makes the step's operands in `array` address it as row-major in the axes of `image`, which is its present layout.
bool relocate(Step& step, int array, const SymOperand& image) {
  const int64_t size = size_of(image.dtype);
  for (int slot = 0; slot < step.operand_count(); ++slot) {
    if (step.ref_at(slot).array != array) continue;
    SymOperand& operand = step.operand_at(slot);
    const auto moved = [&] {
      return Reindexing{image, operand, step.ref_at(slot).offset / size}.translate(row_major(image.shape));
    };
    // An axis that runs through both channels and pixels no longer has one stride.
    const bool may_split = slot >= std::ssize(step.inputs) || !is_loaded(step.problem, slot);
    const auto try_split = [&](AxisSplit one) { return split_axis(step, one); };
    std::optional<Viewed> view = moved();
    while (!view && may_split && std::ranges::any_of(merged_axes_of(operand, image), try_split)) view = moved();
    if (!view || operand.dtype != image.dtype) return false;
    operand = viewed(operand, view->layout);
    step.ref_at(slot).offset = view->offset * size;
  }
  return true;
}

bool store_image(Program& program, const Usage& usage, const Step& conv) {
  const std::optional<int> slot = plain_input(conv.problem.as<SymConv>()->image);
  if (!slot) return false;
  const Ref ref = conv.inputs[*slot];
  const SymOperand image = conv.problem.inputs[*slot];
  if (is_one(image.strides.back()) || typical(image.shape.back()) < least_interleaved_channels ||
      !program.is_temporary(ref) || !is_zero(ref.offset) || !is_dense(image) ||
      !known_equal(element_count(image.shape) * size_of(image.dtype), program.array_of(ref).bytes)) {
    return false;
  }
  // A Resize or a gather is fast only in the layout of what it loads.
  const Step& writer = program.steps[usage.writer(ref)];
  if (contains(output_values(writer.problem), Op::load)) return false;
  std::map<int, Step> users{{usage.writer(ref), writer}};
  for (const int reader : usage.readers(ref)) users.try_emplace(reader, program.steps[reader]);
  for (auto& [number, step] : users) {
    // Other kinds have an axis that should stay contiguous.
    const bool takes_any_layout = step.is<Map>() || step.is<SymConv>() || step.is<SymPool>();
    if (!takes_any_layout || !step.policy.empty() || !relocate(step, ref.array, image)) return false;
  }
  for (auto& [number, step] : users) program.steps[number] = std::move(step);
  return true;
}

}  // namespace

int store_channels_last(Program& program) {
  const Usage usage{program};
  int count = 0;
  for (const Step& step : program.steps) count += step.is<SymConv>() && store_image(program, usage, step) ? 1 : 0;
  return count;
}

}  // namespace baton
