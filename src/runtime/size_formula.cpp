#include "runtime/size_formula.hpp"

#include "core/text.hpp"
#include "problem/lower/lowered.hpp"
#include "runtime/internal.hpp"
#include "runtime/recorder.hpp"

namespace baton {
namespace {

/// Bounds the recursion over a formula.
constexpr int64_t longest_size_formula = 1000;

SymInt size_operation(char operation, SymInt left, SymInt right) {
  switch (operation) {
    case '+': return left + right;
    case '-': return left - right;
    case '*': return left * right;
    case '/': return left / right;
    default: return left % right;
  }
}

int64_t formula_length(const Size& size) { return size.fixed() ? 0 : SizeFormula::of(size)->length; }

}  // namespace

Size SizeFormula::size_of(SizeFormula formula) {
  Size size = 0;
  size.formula_ = std::make_shared<SizeFormula>(std::move(formula));
  return size;
}

Size Size::combine(char operation, const Size& left, const Size& right) {
  if (left.fixed() && right.fixed()) return size_operation(operation, left.number_, right.number_).pinned();
  const int64_t length = 1 + formula_length(left) + formula_length(right);
  if (length > longest_size_formula) fail("a size has too many terms: the limit is {}", longest_size_formula);
  return SizeFormula::size_of({.operation = operation, .left = left, .right = right, .length = length});
}

Size Tensor::extent(int64_t axis) const {
  const int along = checked_axis("extent", axis, shape_);
  return shape_[along] >= 0 ? shape_[along] : SizeFormula::size_of({.tensor = *this, .axis = along});
}

void list_tensors(const Size& size, std::vector<Tensor>& tensors) {
  const SizeFormula* formula = SizeFormula::of(size);
  if (formula == nullptr) return;
  if (formula->tensor) tensors.push_back(*formula->tensor);
  list_tensors(formula->left, tensors);
  list_tensors(formula->right, tensors);
}

std::optional<int64_t> fixed_value(const Size& size) {
  std::vector<Tensor> tensors;
  list_tensors(size, tensors);
  return tensors.empty() ? size.fixed() : Internal::value(tensors.front())->recorder()->fixed_value(size);
}

SymInt evaluate(const Size& size, const std::function<const SymDims&()>& next_shape) {
  const SizeFormula* formula = SizeFormula::of(size);
  if (formula == nullptr) return size.fixed().value();
  if (formula->tensor) return next_shape()[formula->axis];
  const SymInt left = evaluate(formula->left, next_shape);
  return size_operation(formula->operation, left, evaluate(formula->right, next_shape));
}

}  // namespace baton
