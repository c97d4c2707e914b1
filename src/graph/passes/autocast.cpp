// Autocast. Products take 16-bit operands and store 16-bit results, as under PyTorch's autocast. These stay in f32:
// - Sums such as the residual stream, values that pass between Maps, and anything that a mask's huge value may have
//   reached, since they could overflow.
// - Products of positions or counts, since bf16 holds no odd integer above 256.
// - Products and values whose rounding error a later function amplifies (see sensitivity.hpp).
#include <algorithm>
#include <cmath>

#include "core/numbers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "graph/passes/sensitivity.hpp"
#include "graph/passes/storage.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// Larger values count as a mask's fill value. This is half of f16's range: real fills are far beyond it, and -3.4e38
/// rounds to an infinity even in bf16.
constexpr double huge = 32768;

bool is_autocast_product(const Step& step) {
  return (step.is_product() || step.is<SymAttention>()) && !step.has_own_precision &&
         sources_of(step.problem).front()->dtype() == DType::f32;
}

bool holds_huge_value(const Constant& constant) {
  const Buffer bytes = constant.bytes();
  const std::span values{reinterpret_cast<const float*>(bytes.host()), bytes.size() / sizeof(float)};
  return std::ranges::any_of(values, [](float value) { return std::abs(value) > huge; });
}

/// Whether a huge value may reach `output` through its own Expr. A reduction's result does not count, since a softmax
/// is where a mask's values end.
bool may_be_huge(const Program& program, const Step& step, const SymOutput& output, const std::vector<bool>& is_risky) {
  bool may = false;
  for_each_node(output.value, [&](const Expr& node) {
    if (!is_floating(node.dtype())) return;
    if (node.op() == Op::constant) may |= std::abs(node.term().value.real()) > huge;
    if (node.op() == Op::scalar) may |= std::abs(step.scalars[node.slot()].fixed().value_or(0).real()) > huge;
    if (!uses_input(node.op()) || node.dtype() != DType::f32) return;
    const Ref& ref = step.inputs[node.slot()];
    if (program.is_constant(ref)) {
      may = may || holds_huge_value(*program.array_of(ref).constant);
    } else {
      may |= !program.is_temporary(ref) || is_risky[ref.array];
    }
  });
  return may;
}

/// Whether `output` uses an earlier f32 temporary, as the residual stream of a transformer does.
bool extends_wide_sum(const Program& program, const Step& step, const SymOutput& output,
                      const std::vector<bool>& is_narrow) {
  return std::ranges::any_of(inputs_used_by({&output.value, 1}), [&](int slot) {
    const Ref& ref = step.inputs[slot];
    return program.is_temporary(ref) && !is_narrow[ref.array] && step.problem.inputs[slot].dtype == DType::f32;
  });
}

/// What a floating value is computed from. Combining two gives the greater enumerator: a mask times activations is
/// `data`.
enum class Origin : std::uint8_t { constants, integers, data };

Origin origin_of(const Program& program, const Step& step, const Expr& value, const std::vector<Origin>& origins) {
  Origin origin = Origin::constants;
  for_each_node(value, [&](const Expr& node) {
    if (!is_floating(node.dtype())) return;
    if (uses_input(node.op())) {
      const Ref& ref = step.inputs[node.slot()];
      if (!program.is_constant(ref)) origin = std::max(origin, origins[ref.array]);
    } else if (node.op() == Op::scalar && !step.scalars[node.slot()].fixed() && step.is<Map>()) {
      origin = std::max(origin, Origin::integers);  // It was computed from sizes.
    } else if (node.op() == Op::cast && !is_floating(node.arguments().front().dtype())) {
      // Every 8-bit integer, such as a pixel, is exact in 16 bits. A mask is too, but its sums are positions.
      const DType from = node.arguments().front().dtype();
      origin = std::max(origin, size_of(from) > 1 || from == DType::boolean ? Origin::integers : Origin::data);
    }
  });
  return origin;
}

/// Whether `source` is a small constant that overflows `dtype`, or a table of integers that `dtype` would round.
bool is_unfit_constant(const Program& program, const Step& step, const SymSource& source, DType dtype) {
  const std::optional<int> slot = plain_input(source);
  const auto values = slot ? small_constant(program, step.inputs[*slot], source.dtype()) : std::nullopt;
  if (!values) return false;
  const auto overflows = [&](double value) { return std::isfinite(value) && std::isinf(round_to(dtype, value)); };
  const auto is_whole = [](double value) { return value == std::floor(value); };
  const auto is_rounded = [&](double value) { return round_to(dtype, value) != value; };
  return std::ranges::any_of(*values, overflows) ||
         (std::ranges::all_of(*values, is_whole) && std::ranges::any_of(*values, is_rounded));
}

/// Pins to f32 the products whose operands or results need more range or precision than `dtype` has.
void exempt_products(Program& program, const Sensitivity& sensitivity, DType dtype) {
  std::vector<Origin> origins(program.arrays.size(), Origin::data);
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    Step& step = program.steps[number];
    if (step.command) continue;
    const auto origin = [&](const Expr& value) { return origin_of(program, step, value, origins); };
    const auto is_unfit = [&](const SymSource* source) {
      return origin(source->value) == Origin::integers || is_unfit_constant(program, step, *source, dtype);
    };
    if (is_autocast_product(step))
      step.has_own_precision = sensitivity.of_core(number) || std::ranges::any_of(sources_of(step.problem), is_unfit);

    // Activations and sinusoids of integers are ordinary data, but integers that were only clamped are not.
    const std::vector<Expr> values = all_values(step.problem);
    const bool is_bounded = std::ranges::any_of(std::array{Op::sin, Op::cos, Op::exp, Op::tanh, Op::erf},
                                                [&](Op op) { return contains(values, op); });
    const bool is_quantised = step.is_product() && size_of(sources_of(step.problem).front()->dtype()) == 1;
    Origin result =
        is_bounded || is_quantised || (!step.is<Map>() && is_nonlinear(step)) ? Origin::data : Origin::constants;
    for (const Expr& value : values) result = result == Origin::data ? result : std::max(result, origin(value));
    for (const Ref& output : step.outputs) {
      if (program.is_temporary(output) || program.array_of(output).role == Role::output) origins[output.array] = result;
    }
  }
}

/// A product's squared result is the term of a norm or a distance, and overflows f16 where the result is above 256.
bool is_square(const Expr& value) {
  return value.op() == Op::multiply && value.arguments()[0].identity() == value.arguments()[1].identity();
}

std::vector<bool> arrays_to_autocast(const Program& program, const Sensitivity& sensitivity) {
  std::vector<int> other_reads(program.arrays.size());
  std::vector<bool> is_product_operand(program.arrays.size());
  for (const Step& step : program.steps) {
    for (const Ref& input : step.inputs) ++other_reads[input.array];
    for (const SymSource* source : sources_of(step.problem)) {
      const std::optional<int> slot = plain_input(*source);
      if (!is_autocast_product(step) || !slot) continue;
      is_product_operand[step.inputs[*slot].array] = true;
      --other_reads[step.inputs[*slot].array];
    }
  }
  std::vector<bool> is_narrow(program.arrays.size());
  std::vector<bool> is_risky(program.arrays.size());
  for (const Step& step : program.steps) {
    const bool pools_narrow = step.is<SymPool>() && std::ranges::any_of(step.inputs, [&](const Ref& input) {
                                return is_narrow[input.array];
                              });
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const SymOutput& output = step.problem.outputs[i];
      if (!program.is_temporary(step.outputs[i]) || output.operand.dtype != DType::f32) continue;
      const int array = step.outputs[i].array;
      is_risky[array] = step.problem.as<Reduce>() == nullptr && may_be_huge(program, step, output, is_risky);
      const bool is_narrow_result = pools_narrow || (is_autocast_product(step) && !is_square(output.value) &&
                                                     !extends_wide_sum(program, step, output, is_narrow));
      is_narrow[array] = is_risky[array] ? is_product_operand[array] && other_reads[array] == 0
                                         : is_narrow_result || is_product_operand[array];
      if (sensitivity.of_array(array)) is_narrow[array] = false;
    }
  }
  // Inputs stay in f32 for a product that has its own precision, and for a user's kernel.
  for (const Step& step : program.steps) {
    if (!step.has_own_precision && !step.command) continue;
    for (const Ref& input : step.inputs) is_narrow[input.array] = false;
  }
  return is_narrow;
}

void cast_operands(Program& program, Step& step, DType dtype) {
  for (SymSource* source : sources_of(step.problem)) {
    const std::optional<int> slot = plain_input(*source);
    if (slot && program.is_fixed_constant(step, *slot)) {
      const Precomputed narrowed = precompute(program, step, source->value, source->shape, dtype);
      step.inputs[*slot] = narrowed.ref;
      step.problem.inputs[*slot] = narrowed.operand;
      source->value = Expr::read(*slot, dtype);
    } else {
      source->value = cast(source->value, dtype);
    }
  }
}

}  // namespace

int autocast(Program& program, Precision precision, const Performance& performance) {
  const DType dtype = precision == Precision::f16 ? DType::f16 : DType::bf16;
  const bool gains =
      precision != Precision::tf32 && performance.product_rate(dtype) > performance.product_rate(DType::f32);
  const Sensitivity sensitivity{program, Quantised::may_move};
  exempt_products(program, sensitivity, dtype);
  std::vector<Step*> products;
  for (Step& step : program.steps) {
    if (is_autocast_product(step)) products.push_back(&step);
  }
  if (gains) change_storage(program, arrays_to_autocast(program, sensitivity), dtype);
  for (Step* product : products) {
    if (gains) {
      cast_operands(program, *product, dtype);
    } else {
      product->problem.precision = precision;
    }
  }
  return static_cast<int>(products.size());
}

}  // namespace baton
