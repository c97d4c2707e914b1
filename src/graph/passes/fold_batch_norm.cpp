// Batch-norm folding: `conv(x, w) * scale + shift` becomes `conv(x, w * scale) + shift`.
//
// Fusion has already made the batch norm part of an epilogue, so this pass matches a per-channel affine function of the
// result, and not an op's name. That also finds a decomposed batch norm, and merges a bias with the shifts after it.
//
// The trap is that folding changes the rounding. It is skipped where a later function amplifies that (sensitivity.hpp).
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// `result * scale + shift`, where each is constant within a channel. An absent scale is 1, and an absent shift 0.
struct Affine {
  std::optional<Expr> scale;
  std::optional<Expr> shift;
  int functions = 0;
};

bool is_per_channel(const Program& program, const Step& step, const Expr& value) {
  bool is_so = true;
  for_each_node(value, [&](const Expr& node) {
    is_so &= node.op() != Op::result && node.op() != Op::index && node.op() != Op::load;
    if (node.op() == Op::scalar) is_so &= step.scalars[node.slot()].fixed().has_value();
    if (node.op() != Op::read) return;
    const SymOperand& input = step.problem.inputs[node.slot()];
    is_so &= program.is_fixed_constant(step, node.slot());
    for (int axis = 0; axis + 1 < input.rank(); ++axis)
      is_so &= is_one(input.shape[axis]) || is_zero(input.strides[axis]);
  });
  return is_so;
}

/// `user(inner, other)`, or with the arguments swapped, if that is still affine.
std::optional<Affine> extended(Affine inner, Op user, const Expr& other, bool inner_is_first) {
  ++inner.functions;
  if (user == Op::add || (user == Op::subtract && inner_is_first)) {
    const Expr term = user == Op::add ? other : -other;
    inner.shift = inner.shift ? *inner.shift + term : term;
    return inner;
  }
  if (user != Op::multiply && (user != Op::divide || !inner_is_first)) return std::nullopt;
  inner.scale = call(user, {inner.scale.value_or(constant_like(other, 1)), other});
  if (inner.shift) inner.shift = call(user, {*inner.shift, other});
  return inner;
}

/// The largest affine Expr through which every use of the result goes.
std::pair<Expr, Affine> affine_part(const Program& program, const Step& step) {
  const Expr& root = step.problem.outputs.front().value;
  std::vector<Expr> results;
  std::unordered_map<const void*, std::vector<Expr>> users;
  for_each_node(root, [&](const Expr& node) {
    if (node.op() == Op::result) results.push_back(node);
    for (const Expr& argument : node.arguments()) users[argument.identity()].push_back(node);
  });
  if (results.size() != 1) return {};
  std::pair<Expr, Affine> part{results.front(), {}};
  while (users[part.first.identity()].size() == 1) {
    const Expr user = users[part.first.identity()].front();
    if (user.arguments().size() != 2) break;
    const bool is_first = user.arguments().front().identity() == part.first.identity();
    const Expr& other = user.arguments()[is_first ? 1 : 0];
    const std::optional<Affine> affine =
        is_per_channel(program, step, other) ? extended(part.second, user.op(), other, is_first) : std::nullopt;
    if (!affine) break;
    part = {user, *affine};
  }
  return part;
}

/// The least and the greatest magnitude among values other than 0. With a NaN the greatest is infinite.
struct Magnitudes {
  explicit Magnitudes(std::span<const double> values) {
    for (const double value : values) {
      if (value != 0) least = std::min(least, std::abs(value));
      greatest = std::isnan(value) ? std::numeric_limits<double>::infinity() : std::max(greatest, std::abs(value));
    }
  }

  double least = std::numeric_limits<double>::infinity();
  double greatest = 0;
};

Magnitudes magnitudes_of(Program& program, const Step& step, const Expr& scale) {
  const Precomputed factors = precompute(program, step, scale, step.problem.shape, DType::f64);
  const Buffer bytes = program.array_of(factors.ref).constant->bytes();
  return Magnitudes{{reinterpret_cast<const double*>(bytes.host()), bytes.size() / sizeof(double)}};
}

/// Whether the weights are a constant that stays within f32's normal range when it is scaled. Weights narrower than f32
/// would be rounded again, so their scale stays in the epilogue.
bool can_scale_weights(const Program& program, const Step& step, DType dtype, const Magnitudes& scale) {
  const SymSource& source = *sources_of(step.problem).back();
  const std::optional<int> slot = plain_input(source);
  if (!slot || !program.is_fixed_constant(step, *slot) || source.dtype() != dtype) return false;
  // Reading large weights twice would slow loading, so those are taken to span this wide range.
  const Magnitudes weights{small_constant(program, step.inputs[*slot], dtype).value_or(std::vector{0x1p-64, 0x1p100})};
  return weights.greatest * scale.greatest <= std::numeric_limits<float>::max() &&
         weights.least * scale.least >= std::numeric_limits<float>::min();
}

void scale_weights(Program& program, Step& step, const Expr& scale) {
  const SymSource weights = *sources_of(step.problem).back();
  const int slot = plain_input(weights).value();
  const Precomputed factors = precompute(program, step, scale, step.problem.shape, scale.dtype());
  SymOperand along_channels{{weights.shape, SymDims::filled(weights.shape.size(), 0)}, scale.dtype()};
  along_channels.strides[step.problem.as<SymConv>() != nullptr ? 0 : weights.shape.size() - 1] =
      factors.operand.strides.back();
  const Expr scaled = weights.value * step.read(factors.ref, along_channels);
  const Precomputed folded = precompute(program, step, scaled, weights.shape, weights.dtype());
  step.inputs[slot] = folded.ref;
  step.problem.inputs[slot] = folded.operand;
}

bool fold(Program& program, Step& step) {
  const auto [part, affine] = affine_part(program, step);
  const bool scales_by_channel = affine.scale && contains(*affine.scale, Op::read);
  if (!scales_by_channel && (affine.scale || affine.functions < 2)) return false;

  Expr value = Expr::result(0, part.dtype());
  if (affine.scale) {
    // An infinite scale can't move past the shift or into the sum, where `inf - inf` would give NaN.
    const Magnitudes scale = magnitudes_of(program, step, *affine.scale);
    if (std::isinf(scale.greatest)) return false;
    if (can_scale_weights(program, step, affine.scale->dtype(), scale)) {
      scale_weights(program, step, *affine.scale);
    } else if (affine.functions > 1) {
      value = value * *affine.scale;
    } else {
      return false;
    }
  }
  if (affine.shift) value = value + *affine.shift;
  Expr& root = step.problem.outputs.front().value;
  // `rewrite` keeps the identity of a node whose arguments are unchanged, so `part` can be found by its identity.
  root = rewrite(root, [&, old = part.identity()](const Expr& node) {
    return node.identity() == old ? std::optional{value} : std::nullopt;
  });
  step.compact();
  return true;
}

}  // namespace

int fold_batch_norm(Program& program) {
  int count = 0;
  const Sensitivity sensitivity{program};
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    Step& step = program.steps[number];
    if (!step.is_product() || step.outputs.size() != 1 || !is_floating(result_type(step.problem))) continue;
    // Folding rounds differently: (x @ w) / 41 can be exact where x @ (w * (1 / 41)) is not.
    if (!sensitivity.of_core(number) && fold(program, step)) ++count;
  }
  return count;
}

}  // namespace baton
