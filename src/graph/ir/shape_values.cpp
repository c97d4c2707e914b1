#include "graph/ir/shape_values.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/primitives.hpp"

namespace baton {
namespace {

/// The dtype of the Scalar that holds a value of `dtype`.
DType held_as(DType dtype) {
  if (is_floating(dtype)) return DType::f64;
  return dtype == DType::boolean ? dtype : DType::i64;
}

Scalar convert_number(const Scalar& number, DType dtype) {
  if (is_floating(dtype)) return round_to(dtype, number.real());
  const int64_t integer =
      number.dtype() == DType::f64 ? truncate_to(dtype, number.real()) : wrap_to(dtype, number.integer());
  return SymScalar::from_word(integer, held_as(dtype));
}

/// `function(x, y)`, converted to `dtype`. A boolean becomes a guard, since it decides which expression follows.
SymScalar opaque_call(std::string_view name, DType dtype, const std::function<Scalar(Scalar, Scalar)>& function,
                      const SymScalar& x, const SymScalar& y) {
  const auto on_words = [=, x_type = x.dtype(), y_type = y.dtype()](int64_t first, int64_t second) {
    const Scalar result = function(SymScalar::from_word(first, x_type), SymScalar::from_word(second, y_type));
    return SymScalar::word_of(convert_number(result, dtype));
  };
  const SymInt word = SymInt::opaque(formatted("{}<{}, {}>", name, x.dtype(), dtype), on_words, x.word(), y.word());
  return dtype == DType::boolean ? SymScalar{word != 0} : SymScalar{word, held_as(dtype)};
}

/// Integer arithmetic where at least one operand is symbolic. Nothing if `op` has no exact symbolic form for them.
std::optional<SymScalar> size_arithmetic(Op op, SymInt x, SymInt y) {
  switch (op) {
    case Op::negate: return -x;
    case Op::abs: return x < 0 ? -x : x;
    case Op::add: return x + y;
    case Op::subtract: return x - y;
    case Op::multiply: return x * y;
    case Op::divide: return x >= 0 && y > 0 ? std::optional<SymScalar>{x / y} : std::nullopt;
    case Op::remainder: return x >= 0 && y > 0 ? std::optional<SymScalar>{x % y} : std::nullopt;
    case Op::minimum: return std::min(x, y);
    case Op::maximum: return std::max(x, y);
    case Op::equal: return x == y;
    case Op::less: return x < y;
    case Op::less_equal: return x <= y;
    default: return std::nullopt;
  }
}

/// For a unary primitive, pass the argument as both `x` and `y`.
SymScalar call_primitive(Op op, DType dtype, const SymScalar& x, const SymScalar& y) {
  const bool is_real = x.dtype() == DType::f64;
  if (!is_real && !(x.fixed() && y.fixed())) {
    if (const std::optional<SymScalar> exact = size_arithmetic(op, x.word(), y.word())) return converted(*exact, dtype);
  }
  const auto function = [&called = primitive(op), is_real](Scalar first, Scalar second) -> Scalar {
    if (is_real) return called.real(first.real(), second.real());
    return called.integer(first.integer(), second.integer());
  };
  return opaque_call(primitive(op).name, dtype, function, x, y);
}

class SymInterpreter {
 public:
  SymInterpreter(const Problem& problem, const ElementReader& read, std::span<const SymScalar> scalars)
      : problem_(problem), read_(read), scalars_(scalars) {}

  /// `results` are those of the reductions of the row that `index` lies in.
  SymScalar value_at(const Expr& root, const Dims& index, std::span<const SymScalar> results) {
    index_ = index;
    results_ = results;
    known_.clear();
    return value_of(root);
  }

 private:
  SymScalar value_of(const Expr& node) {
    if (const auto known = known_.find(node.identity()); known != known_.end()) return known->second;
    const SymScalar value = compute(node);
    known_.emplace(node.identity(), value);
    return value;
  }

  SymScalar compute(const Expr& node) {
    const std::vector<Expr>& arguments = node.arguments();
    switch (node.op()) {
      case Op::constant: return converted(node.term().value, node.dtype());
      case Op::scalar: return converted(scalars_[node.slot()], node.dtype());
      case Op::index: return index_[node.slot()];
      case Op::read: return read_(node.slot(), offset_of(index_, problem_.inputs[node.slot()].strides));
      case Op::load: return load(node);
      case Op::result: return results_[node.slot()];
      case Op::cast: return converted(value_of(arguments[0]), node.dtype());
      // Only the branch that is taken is computed, so the other records no guard.
      case Op::select: return value_of(arguments[value_of(arguments[0]).word() != 0 ? 1 : 2]);
      default: break;
    }
    const SymScalar first = value_of(arguments.front());
    return call_primitive(node.op(), node.dtype(), first, value_of(arguments.back()));
  }

  SymScalar load(const Expr& node) {
    const Operand& input = problem_.inputs[node.slot()];
    Dims index = input.shape;
    for (int axis = 0; axis < input.rank(); ++axis) {
      index[axis] = value_of(node.arguments()[axis]).word().pinned();
      if (index[axis] < 0 || index[axis] >= input.shape[axis]) return converted(0, node.dtype());
    }
    return read_(node.slot(), offset_of(index, input.strides));
  }

  const Problem& problem_;
  const ElementReader& read_;
  std::span<const SymScalar> scalars_;
  Dims index_;
  std::span<const SymScalar> results_;
  std::map<const void*, SymScalar> known_;
};

Op op_of(Combine combine) {
  if (combine == Combine::sum) return Op::add;
  return combine == Combine::max ? Op::maximum : Op::minimum;
}

}  // namespace

SymScalar converted(const SymScalar& value, DType dtype) {
  if (const std::optional<Scalar> number = value.fixed()) return convert_number(*number, dtype);
  if (value.dtype() == DType::i64) {
    constexpr int64_t i32_limit = int64_t{1} << 31;
    const SymInt size = value.word();
    if (dtype == DType::i64 || (dtype == DType::i32 && size >= -i32_limit && size < i32_limit)) return value;
  }
  return opaque_call("cast", dtype, [](Scalar number, Scalar /*unused*/) { return number; }, value, value);
}

bool can_interpret(const SymProblem& problem, int64_t most_elements) {
  if (!is_fixed(problem) || element_count(problem.shape) > most_elements) return false;
  const Reduce* reduce = problem.as<Reduce>();
  if (reduce == nullptr) return problem.as<Map>() != nullptr;
  return element_count(problem.shape) > 0 &&
         std::ranges::count(reduce->reductions, Combine::argmax, &Reduction::combine) == 0;
}

std::vector<SymScalar> interpret(const Problem& problem, const ElementReader& read,
                                 std::span<const SymScalar> scalars) {
  const Reduce reduce = problem.as<Reduce>() != nullptr ? *problem.as<Reduce>() : Reduce{.axes = 0};
  const int64_t row_length = reduce.row_length(problem.shape);
  const Output& output = problem.outputs.front();
  const bool writes_whole_rows = output.operand.shape == problem.shape;

  SymInterpreter interpreter{problem, read, scalars};
  std::vector<SymScalar> elements(element_count(output.operand.shape));
  for (int64_t first = 0; first < element_count(problem.shape); first += row_length) {
    std::vector<SymScalar> results;
    const auto value_at = [&](const Expr& value, int64_t column) {
      return interpreter.value_at(value, index_at(first + column, problem.shape), results);
    };
    for (const Reduction& reduction : reduce.reductions) {
      SymScalar result = value_at(reduction.value, 0);
      for (int64_t column = 1; column < row_length; ++column)
        result = call_primitive(op_of(reduction.combine), reduction.dtype(), result, value_at(reduction.value, column));
      results.push_back(result);
    }
    for (int64_t column = 0; column < (writes_whole_rows ? row_length : 1); ++column) {
      const int64_t place = offset_of(index_at(first + column, problem.shape), output.operand.strides);
      elements[place] = converted(value_at(output.value, column), output.operand.dtype);
    }
  }
  return elements;
}

}  // namespace baton
