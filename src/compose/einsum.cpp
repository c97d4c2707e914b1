// Einsum, as batched matrix products.
//
// Each axis has a label, and the axes of an ellipsis get the digits as theirs. Operands are contracted in pairs, from
// the left. A label that nothing later needs is summed at once: by the product if both operands have it, or else before
// it.
#include "compose/einsum.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "problem/lower/product.hpp"

namespace baton::compose {
namespace {

/// One for each axis that an ellipsis can have, counted from its end. They sort before the letters.
constexpr std::string_view ellipsis_labels = "0123456789:;";
static_assert(ellipsis_labels.size() == max_rank);

struct Labelled {
  Value value;
  std::string labels;  ///< One for each axis.

  SymInt extent(char label) const { return value.shape[static_cast<int>(labels.find(label))]; }
};

bool has_label(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// The labels that are, or are not, among `others`.
std::string labels_in(std::string labels, std::string_view others, bool is_wanted = true) {
  std::erase_if(labels, [&](char label) { return has_label(others, label) != is_wanted; });
  return labels;
}

std::string labels_outside(const std::string& labels, std::string_view others) {
  return labels_in(labels, others, false);
}

/// The labels of one term of the equation, in which an ellipsis stands for `ellipsis_rank` axes.
std::string labels_of(std::string_view term, std::size_t ellipsis_rank) {
  const std::size_t dots = term.find("...");
  std::string labels{term};
  if (dots != std::string_view::npos) labels.erase(dots, 3);
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (!std::ranges::all_of(labels, is_letter)) fail("the equation has the term {}", in_quotes(term));
  if (dots != std::string_view::npos) labels.insert(dots, ellipsis_labels.substr(max_rank - ellipsis_rank));
  return labels;
}

/// Replaces the axes that share a label by their diagonal, whose stride is the sum of theirs.
Labelled without_repeats(const Composer& steps, const Labelled& operand) {
  std::string unique;
  SymLayout diagonal;
  for (int axis = 0; axis < operand.value.rank(); ++axis) {
    const char label = operand.labels[axis];
    if (!has_label(unique, label)) {
      unique += label;
      diagonal.shape.push_back(operand.value.shape[axis]);
      diagonal.strides.push_back(0);
    }
    if (operand.extent(label) != operand.value.shape[axis])
      fail("an input is {}, but its axes with label {} must have one size", operand.value.shape, label);
    diagonal.strides[static_cast<int>(unique.find(label))] += operand.value.strides[axis];
  }
  return {steps.view(operand.value, [&](const SymLayout& /*layout*/) { return Viewed{diagonal}; }), unique};
}

struct Equation {
  std::vector<Labelled> operands;
  std::string output;
};

/// Without "->", the output has the ellipsis, and then the letters that occur only once, in alphabetical order.
Equation parse_equation(const Composer& steps, std::string text, std::span<const Value> inputs) {
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string_view left = std::string_view{text}.substr(0, arrow);
  constexpr int64_t most_operands = 64;
  const int64_t count = std::ranges::count(left, ',') + 1;
  if (count != std::ssize(inputs)) fail("the equation has {} terms for {} inputs", count, inputs.size());
  if (count > most_operands) fail<Unsupported>("einsum of {} inputs. The limit is {}", count, most_operands);

  Equation equation;
  std::string all;
  std::size_t widest_ellipsis = 0;
  for (std::size_t start = 0; start <= left.size();) {
    const std::string_view term = left.substr(start, left.find(',', start) - start);
    const Value& input = inputs[equation.operands.size()];
    const std::size_t ellipsis_rank = std::max<int64_t>(input.rank() - std::ssize(labels_of(term, 0)), 0);
    const std::string labels = labels_of(term, ellipsis_rank);
    if (std::ssize(labels) != input.rank())
      fail("the term {} does not fit an input of {}", in_quotes(term), input.shape);
    equation.operands.push_back(without_repeats(steps, {input, labels}));
    all += labels;
    widest_ellipsis = std::max(widest_ellipsis, ellipsis_rank);
    start += term.size() + 1;
  }
  std::string once = labels_outside(all, ellipsis_labels);
  std::erase_if(once, [&](char label) { return std::ranges::count(all, label) > 1; });
  std::ranges::sort(once);
  equation.output = labels_of(arrow == std::string::npos ? "..." + once : text.substr(arrow + 2), widest_ellipsis);
  for (const char label : equation.output) {
    if (!has_label(all, label) || std::ranges::count(equation.output, label) > 1)
      fail("the output's label {} is repeated, or no input has it", label);
  }
  return equation;
}

Dims axes_with_labels(const Labelled& operand, std::string_view labels) {
  Dims axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(operand.labels.find(label)));
  return axes;
}

SymDims extents_with_labels(const Labelled& operand, std::string_view labels) {
  SymDims shape;
  for (const char label : labels) shape.push_back(operand.extent(label));
  return shape;
}

/// Sums over each axis whose label is not `needed`.
Labelled summed_down_to(const Composer& steps, const Labelled& operand, std::string_view needed) {
  const Dims axes = axes_with_labels(operand, labels_outside(operand.labels, needed));
  if (axes.empty()) return operand;
  return {steps.reduce(lower::Statistic::sum, steps.widen(operand.value), axes, false),
          labels_in(operand.labels, needed)};
}

/// The operand as [batch..., free, contracted]. `inner` gives the contracted extents, to which it broadcasts.
Value as_matrices(const Composer& steps, const Labelled& operand, const std::string& batch, const std::string& free,
                  const std::string& contracted, const SymDims& inner) {
  SymDims whole = extents_with_labels(operand, batch + free);
  for (const SymInt extent : inner) whole.push_back(extent);
  SymDims shape = extents_with_labels(operand, batch);
  shape.push_back(element_count(extents_with_labels(operand, free)));
  shape.push_back(element_count(inner));
  const Value ordered = steps.permute(operand.value, axes_with_labels(operand, batch + free + contracted));
  return steps.reshape(steps.broadcast(ordered, whole), shape);
}

/// Each label of `a` or `b` is either shared by the two, or `needed`.
Labelled contract(const Composer& steps, const Labelled& a, const Labelled& b, std::string_view needed, DType dtype,
                  Precision precision) {
  const std::string shared = labels_in(a.labels, b.labels);
  const std::string batch = labels_in(shared, needed);
  const std::string contracted = labels_outside(shared, needed);
  const std::string rows = labels_outside(a.labels, shared);
  const std::string columns = labels_outside(b.labels, shared);
  const auto inner = broadcast_shapes(extents_with_labels(a, contracted), extents_with_labels(b, contracted));
  if (!inner) fail("{} and {} differ along the axes with the labels {}", a.value.shape, b.value.shape, contracted);
  const lower::Product op{
      .transpose_b = true, .has_out_dtype = is_floating(dtype), .out_dtype = dtype, .precision = precision};
  const Value product = steps.apply("matmul", op,
                                    {as_matrices(steps, a, batch, rows, contracted, *inner),
                                     as_matrices(steps, b, batch, columns, contracted, *inner)});
  SymDims shape = product.shape.slice(0, product.rank() - 2);
  for (const char label : rows) shape.push_back(a.extent(label));
  for (const char label : columns) shape.push_back(b.extent(label));
  return {steps.reshape(product, shape), batch + rows + columns};
}

}  // namespace

Value einsum(const Composer& steps, std::string_view equation, std::span<const Value> inputs, Precision precision) {
  const auto [operands, output] = parse_equation(steps, std::string{equation}, inputs);
  const DType dtype = inputs.front().dtype;
  Labelled result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) {
    if (operands[i].value.dtype != dtype) fail<InvalidType>("the inputs are {} and {}", dtype, operands[i].value.dtype);
    std::string needed = output;
    for (const Labelled& later : std::span{operands}.subspan(i + 1)) needed += later.labels;
    const Labelled a = summed_down_to(steps, result, needed + operands[i].labels);
    const Labelled b = summed_down_to(steps, operands[i], needed + a.labels);
    result = contract(steps, a, b, needed, i + 1 == operands.size() ? dtype : compute_type(dtype), precision);
  }
  result = summed_down_to(steps, result, output);
  return steps.cast(steps.permute(result.value, axes_with_labels(result, output)), dtype);
}

}  // namespace baton::compose
