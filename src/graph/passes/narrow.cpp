// Products take 16-bit factors and their results are kept so, as under PyTorch's autocast. Sums, what Maps make for
// other Maps, and anything that a mask's huge value may have reached stay in f32, where they can't overflow.
#include <algorithm>
#include <cmath>

#include "core/numbers.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// Half of f16's range. Masks are far beyond it, even those of -3.4e38, which bf16 would round to an infinity.
constexpr double huge = 32768;

bool is_narrowable_product(const Step& step) {
  return (step.is_product() || step.is<Attention>()) && !step.has_own_precision &&
         sources_of(step.problem).front()->dtype() == DType::f32;
}

bool holds_huge_value(const Constant& constant) {
  const Buffer bytes = constant.bytes();
  const std::span values{reinterpret_cast<const float*>(bytes.host()), bytes.size() / sizeof(float)};
  return std::ranges::any_of(values, [](float value) { return std::abs(value) > huge; });
}

/// Whether a huge value may come into `output` other than through a fold, which is where masks end.
bool may_be_huge(const Program& program, const Step& step, const Output& output, const std::vector<bool>& is_risky) {
  bool may = false;
  for_each_node(output.value, [&](const Expr& node) {
    if (!is_floating(node.dtype())) return;
    if (node.op() == Op::constant) may |= std::abs(node.term().value.real()) > huge;
    if (node.op() == Op::scalar) may |= std::abs(step.scalars[node.slot()].real()) > huge;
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

/// Whether `output` adds to something in f32 that earlier steps made, as a transformer's layers do to their input.
bool extends_wide_sum(const Program& program, const Step& step, const Output& output,
                      const std::vector<bool>& is_narrow) {
  return std::ranges::any_of(inputs_used_by({&output.value, 1}), [&](int slot) {
    const Ref& ref = step.inputs[slot];
    return program.is_temporary(ref) && !is_narrow[ref.array] && step.problem.inputs[slot].dtype == DType::f32;
  });
}

std::vector<bool> arrays_to_narrow(const Program& program) {
  std::vector<int> other_reads(program.arrays.size());
  std::vector<bool> is_factor(program.arrays.size());
  for (const Step& step : program.steps) {
    for (const Ref& input : step.inputs) ++other_reads[input.array];
    for (const Source* source : sources_of(step.problem)) {
      const std::optional<int> slot = plain_input(*source);
      if (!is_narrowable_product(step) || !slot) continue;
      is_factor[step.inputs[*slot].array] = true;
      --other_reads[step.inputs[*slot].array];
    }
  }
  std::vector<bool> is_narrow(program.arrays.size());
  std::vector<bool> is_risky(program.arrays.size());
  for (const Step& step : program.steps) {
    const bool pools_narrow =
        step.is<Pool>() && std::ranges::any_of(step.inputs, [&](const Ref& input) { return is_narrow[input.array]; });
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const Output& output = step.problem.outputs[i];
      if (!program.is_temporary(step.outputs[i]) || output.operand.dtype != DType::f32) continue;
      const int array = step.outputs[i].array;
      is_risky[array] = step.problem.as<Reduce>() == nullptr && may_be_huge(program, step, output, is_risky);
      const bool is_narrow_result =
          pools_narrow || (is_narrowable_product(step) && !extends_wide_sum(program, step, output, is_narrow));
      is_narrow[array] =
          is_risky[array] ? is_factor[array] && other_reads[array] == 0 : is_narrow_result || is_factor[array];
    }
  }
  // A product that named its own precision gets its factors whole, and a user's kernel its arguments.
  for (const Step& step : program.steps) {
    if (!step.has_own_precision && !step.command) continue;
    for (const Ref& input : step.inputs) is_narrow[input.array] = false;
  }
  return is_narrow;
}

void narrow_operands(Step& step, const std::vector<bool>& is_narrow, DType dtype) {
  const auto change = [&](Ref& ref, Operand& operand) {
    if (!is_narrow[ref.array]) return;
    ref.offset /= 2;
    operand.dtype = dtype;
  };
  for (std::size_t i = 0; i < step.inputs.size(); ++i) change(step.inputs[i], step.problem.inputs[i]);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) change(step.outputs[i], step.problem.outputs[i].operand);
  rewrite_values(step.problem, [&](const Expr& node) -> std::optional<Expr> {
    if (!uses_input(node.op()) || !is_narrow[step.inputs[node.slot()].array]) return std::nullopt;
    return Expr{{.op = node.op(), .dtype = dtype, .slot = node.slot()}, node.arguments()};
  });
}

void narrow_factors(Program& program, Step& step, DType dtype) {
  for (Source* source : sources_of(step.problem)) {
    const std::optional<int> slot = plain_input(*source);
    if (slot && program.is_constant(step.inputs[*slot])) {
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

int narrow(Program& program, Precision precision, const Performance& performance) {
  const DType dtype = precision == Precision::f16 ? DType::f16 : DType::bf16;
  const bool gains =
      precision != Precision::tf32 && performance.product_rate(dtype) > performance.product_rate(DType::f32);
  const std::vector<bool> is_narrow = gains ? arrays_to_narrow(program) : std::vector<bool>{};
  for (std::size_t i = 0; i < is_narrow.size(); ++i) program.arrays[i].bytes /= is_narrow[i] ? 2 : 1;
  int count = 0;
  for (Step& step : program.steps) {
    const bool is_product = is_narrowable_product(step);
    if (gains) narrow_operands(step, is_narrow, dtype);
    if (!is_product) continue;
    ++count;
    if (gains) {
      narrow_factors(program, step, dtype);
    } else {
      step.problem.precision = precision;
    }
  }
  return count;
}

}  // namespace baton
