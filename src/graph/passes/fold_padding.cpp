// Moves an explicit Pad of an image into the window of the convolution or pool that reads it. Models from TensorFlow
// have one before most strided layers, and causal models before every convolution.
//
// The trap is the filling, which must be what the window takes its own padding to be: 0 for a convolution or for an
// average that counts it, and minus infinity for a maximum.
#include <cmath>

#include "graph/ir/reindex.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"

namespace baton {
namespace {

struct ConstantPad {
  double filling = 0;
  int source = 0;  ///< The slot of the input.
  SymDims before;  ///< For each axis.
};

/// Takes apart what `lower::Pad` builds: `select(is_outside, filling, ... load(index - before))`.
std::optional<ConstantPad> constant_pad_of(const Program& program, const Step& step) {
  if (!step.is<Map>() || step.ops.front() != "pad") return std::nullopt;
  const Expr* value = &step.problem.outputs.front().value;
  const auto filling = value->op() == Op::select ? number_of(program, step, value->arguments()[1]) : std::nullopt;
  while (value->op() == Op::select) value = &value->arguments()[2];
  if (!filling || value->op() != Op::load) return std::nullopt;
  ConstantPad pad{*filling, value->slot()};
  for (const Expr& index : value->arguments()) {
    const Term& shift = index.op() == Op::subtract ? index.arguments()[1].term() : Term{};
    pad.before.push_back(shift.op == Op::scalar ? step.scalars[shift.slot].word() : shift.value.integer());
  }
  return pad;
}

SymWindow& window_of(Step& step) {
  auto* const pool = std::get_if<SymPool>(&step.problem.kind);
  return pool != nullptr ? pool->window : std::get<SymConv>(step.problem.kind).window;
}

/// Makes the step's own padding mean `filling`, if it can.
bool pad_with(Step& step, double filling) {
  if (const auto* conv = step.problem.as<SymConv>())
    return filling == 0 && conv->image_dilation == SymConv{}.image_dilation;
  auto& pool = std::get<SymPool>(step.problem.kind);
  if (pool.pooling == Pooling::max) return std::isinf(filling) && filling < 0;
  if (is_unpadded(pool.window)) pool.pooling = Pooling::average_with_padding;
  return filling == 0 && pool.pooling == Pooling::average_with_padding;
}

/// `reader`, reading the source of `step` with more padding.
std::optional<Step> with_padding(Step reader, const Step& step, const ConstantPad& pad) {
  if (!reader.is<SymConv>() && !reader.is<SymPool>()) return std::nullopt;
  SymSource& image = *sources_of(reader.problem).front();
  const std::optional<int> slot = plain_input(image);
  const int array = step.outputs.front().array;
  if (!slot || reader.inputs[*slot] != step.outputs.front() ||
      std::ranges::count(reader.inputs, array, &Ref::array) > 1 || !pad_with(reader, pad.filling)) {
    return std::nullopt;
  }
  const SymOperand& padded = step.problem.outputs.front().operand;
  const SymOperand& source = step.problem.inputs[pad.source];
  SymOperand& seen = reader.problem.inputs[*slot];
  const std::optional<Dims> axes = Reindexing{padded, seen}.reader_axes();
  if (!axes) return std::nullopt;

  SymWindow& window = window_of(reader);
  for (int axis = 0; axis < padded.rank(); ++axis) {
    const auto own = static_cast<int>((*axes)[axis]);
    const SymInt before = pad.before[axis];
    const SymInt after = padded.shape[axis] - source.shape[axis] - before;
    if (own >= 0) {
      seen.shape[own] = source.shape[axis];
      seen.strides[own] = source.strides[axis];
    }
    if (is_zero(before) && is_zero(after)) continue;
    if ((own != 1 && own != 2) || before < 0 || after < 0 || source.shape[axis] < 1) return std::nullopt;
    const int along = own - 1;
    window.pad_before[along] += before;
    window.pad_after[along] += after;
    // A window that lies wholly on the padding is rare, and no pool takes one.
    const int64_t reach = (window.size[along] - 1) * window.dilation[along];
    if (window.pad_before[along] > reach || window.pad_after[along] > reach) return std::nullopt;
  }
  image.shape = seen.shape;
  reader.inputs[*slot] = step.inputs[pad.source];
  reader.nodes.insert(reader.nodes.begin(), step.nodes.begin(), step.nodes.end());
  return reader;
}

}  // namespace

int fold_padding(Program& program) {
  const Usage usage{program};
  std::vector<bool> is_gone(program.steps.size());
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    const Step& step = program.steps[number];
    const std::optional<ConstantPad> pad = constant_pad_of(program, step);
    if (!pad || !program.writes_one_temporary(step) || !usage.is_movable(step)) continue;
    is_gone[number] = true;
    for (const int reader : usage.readers(step.outputs.front())) {
      std::optional<Step> folded = with_padding(program.steps[reader], step, *pad);
      is_gone[number] = is_gone[number] && folded;
      if (folded) program.steps[reader] = *std::move(folded);
    }
  }
  return program.erase_steps(is_gone);
}

}  // namespace baton
