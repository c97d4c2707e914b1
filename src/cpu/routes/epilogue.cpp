#include "cpu/routes/epilogue.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/routes/expr_uses.hpp"
#include "cpu/routes/map.hpp"

namespace baton::cpu {
namespace {

bool is_uniform(const Problem& problem, const Expr& value) {
  if (value.op() != Op::read) return value.op() == Op::constant || value.op() == Op::scalar;
  const Dims& strides = problem.inputs[value.slot()].strides;
  const bool is_replaced = std::ranges::count(problem.outputs, value.slot(), &Output::overwrites) != 0;
  return !is_replaced && std::ranges::count(strides, 0) == strides.size();
}

double value_of(const Term& term, const Arguments& arguments) {
  if (term.op == Op::read) return load_real(term.dtype, arguments.operands[term.slot].pointer());
  return (term.op == Op::scalar ? arguments.scalars[term.slot] : term.value).real();
}

}  // namespace

Epilogue::Epilogue(const Kernels& kernels, const Problem& problem, const Options& options)
    : type_(result_type(problem)), options_(options) {
  Problem map =
      options.plane ? Problem{Map{}, problem.shape, problem.inputs, problem.outputs} : outputs_as_matrices(problem);
  shape_ = map.shape;
  const int rank = shape_.size();
  options_.crosses_axes = options.crosses_axes && rank > 2;
  for (Output& output : map.outputs) {
    // A final cast to the output's dtype can go, because the store rounds in the same way.
    const bool is_rounded = output.value.op() == Op::cast && output.value.dtype() == output.operand.dtype;
    if (is_rounded && compute_type(output.value.arguments()[0].dtype()) == compute_type(output.operand.dtype)) {
      output.value = Expr{output.value.arguments()[0]};
    }
  }

  const std::vector<Expr> nodes = share_nodes(map);
  const auto result = std::ranges::find(nodes, Op::result, &Expr::op);
  if (result != nodes.end() && is_floating(type_) && options.uses_post_ops) {
    Expr taken = *result;
    while (const std::optional<Expr> user = only_user(map, nodes, taken)) {
      if (user->arguments().size() != 2 || !take(map, *user, other_argument(*user, taken))) break;
      taken = *user;
    }
    // `rewrite` keeps the nodes in which nothing changed, so `taken` is still known by its identity.
    rewrite_values(map, [&](const Expr& node) { return is_same(node, taken) ? std::optional{*result} : std::nullopt; });
  }

  if (result != nodes.end() && type_ == DType::i32 && !has_plain_output(map)) {
    requantiser_.emplace(kernels, map, nodes, *result, Requantiser::Options{options_.crosses_axes});
    if (requantiser_->stores_output()) return;
    const Expr& last = requantiser_->last();
    const Expr left = Expr::result(0, compute_type(last.dtype()));
    rewrite_values(map, [&](const Expr& node) { return is_same(node, last) ? std::optional{left} : std::nullopt; });
    if (is_same(last, *result)) requantiser_.reset();
  }

  const Operand& output = map.outputs.front().operand;
  out_ = {static_cast<int>(map.inputs.size()), output.dtype, output.strides};
  only_stores_ = has_plain_output(map) && output.dtype == type_;
  const bool is_stored =
      has_plain_output(map) && is_reachable(output) && !options_.crosses_axes && options.uses_post_ops;
  if (is_stored && !requantiser_) return;
  rest_.emplace(
      kernels, map,
      ExprProgram::Options{.plane = options.plane.value_or(Plane{rank - 2, rank - 1}), .outputs = all_outputs(map)});
}

/// Tries to fuse `node` into the PostOps. One of its arguments is what they compute so far, and `other` is the other.
bool Epilogue::take(const Problem& problem, const Expr& node, const Expr& other) {
  const auto set = [&](std::optional<Term>& term) {
    if (term || !is_uniform(problem, other)) return false;
    term = other.term();
    return true;
  };
  if (node.op() == Op::minimum) return set(high_);
  if (node.op() == Op::maximum) return !high_ && set(low_);
  if (low_ || high_) return false;
  if (node.op() == Op::multiply) return !bias_ && !addend_ && set(alpha_);
  if (node.op() != Op::add) return false;

  const bool is_scaled = other.op() == Op::multiply && is_uniform(problem, other.arguments()[1]);
  const Expr& term = is_scaled ? other.arguments()[0] : other;
  if (term.op() != Op::read || !is_reachable(problem.inputs[term.slot()])) return false;
  const Operand& input = problem.inputs[term.slot()];
  if (!bias_ && !is_scaled && std::count(input.strides.begin(), input.strides.end() - 1, 0) == input.rank() - 1) {
    bias_ = {term.slot(), input.dtype, input.strides};
    return true;
  }
  if (addend_ || options_.crosses_axes) return false;
  addend_ = {term.slot(), input.dtype, input.strides};
  if (is_scaled) beta_ = other.arguments()[1].term();
  return true;
}

bool Epilogue::is_reachable(const Operand& operand) const {
  return (operand.dtype == type_ || (options_.takes_bf16 && operand.dtype == DType::bf16)) &&
         (operand.strides.back() == 1 || operand.shape.back() == 1);
}

PostOpRows Epilogue::terms_at(const Arguments& arguments, const Matrix& matrix, Corner corner) const {
  int64_t offset = corner.column;
  for (int axis = shape_.size() - 2; axis > 0; corner.row /= shape_[axis--]) {
    offset += corner.row % shape_[axis] * matrix.strides[axis];
  }
  offset += corner.row * matrix.strides[0];
  std::byte* const first = arguments.operands[matrix.slot].pointer() + offset * size_of(matrix.dtype);
  return {{first, matrix.strides[shape_.size() - 2]}, matrix.dtype == DType::bf16};
}

PostOps Epilogue::post_ops(const Arguments& arguments, Corner corner, Rows buffer) const {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double low = low_ ? value_of(*low_, arguments) : -infinity;
  const double high = high_ ? value_of(*high_, arguments) : infinity;
  const double alpha = alpha_ ? value_of(*alpha_, arguments) : 1;
  return {.out = is_direct() ? terms_at(arguments, out_, corner) : PostOpRows{buffer},
          .addend = addend_ ? terms_at(arguments, *addend_, corner) : PostOpRows{},
          .bias = bias_ ? terms_at(arguments, *bias_, {0, corner.column}) : PostOpRows{},
          // A limit that is NaN makes every element so.
          .alpha = std::isunordered(low, high) ? low + high : alpha,
          .beta = beta_ ? value_of(*beta_, arguments) : 1,
          .low = low,
          .high = high,
          .clamps = low_ || high_};
}

Prefetch Epilogue::planar_output(const Arguments& arguments, Corner corner, Extent extent) const {
  if (!rest_ || out_.strides.back() <= 1 || out_.strides[shape_.size() - 2] != 1) return {};
  const int64_t size = size_of(out_.dtype);
  const int64_t column_bytes = out_.strides.back() * size;
  return {terms_at(arguments, out_, {corner.row, 0}).data + corner.column * column_bytes, extent.columns,
          extent.rows * size, column_bytes};
}

void Epilogue::run_rest(const Arguments& arguments, Corner corner, Extent extent, Rows buffer) const {
  Evaluator evaluator{*rest_, arguments};
  const int row_axis = shape_.size() - 2;
  // A tile that is stored transposed is tall, so that it writes long runs, unless the block has few rows.
  const bool transposes = out_.strides.back() > 1 && out_.strides[row_axis] == 1;
  const int64_t with_all_rows = std::max(rest_->capacity() / std::max<int64_t>(extent.rows, 1) / chunk * chunk, chunk);
  const int64_t widest =
      std::min(extent.columns, transposes ? (extent.rows < chunk ? with_all_rows : chunk) : rest_->capacity());
  const int64_t tallest = std::min(rest_->capacity() / widest, rest_->tallest());
  Dims origin = shape_;
  for (int64_t row = 0, rows = 0; row < extent.rows; row += rows) {
    origin[0] = corner.row + row;
    for (int axis = row_axis; axis > 0; origin[0] /= shape_[axis--]) origin[axis] = origin[0] % shape_[axis];
    rows = std::min({tallest, extent.rows - row, shape_[row_axis] - origin[row_axis]});
    for (int64_t column = 0; column < extent.columns; column += widest) {
      origin.back() = corner.column + column;
      const Strided sums{buffer.data + (row * buffer.pitch + column) * size_of(type_), buffer.pitch, 1};
      evaluator.run(origin, {rows, std::min(widest, extent.columns - column)}, {&sums, 1});
    }
  }
}

PostOps post_ops_of_k_block(PostOps whole, Rows waiting, bool is_first, bool is_last) {
  if (!is_first) {
    whole.addend = {waiting};
    whole.beta = 1;
    whole.bias = {};
  }
  if (!is_last) {
    whole.out = {waiting};
    whole.clamps = false;
  }
  return whole;
}

bool has_linear_epilogue(const Problem& problem) {
  const auto is_linear = [](const Instruction& instruction) {
    static constexpr std::array linear{Op::constant, Op::scalar,   Op::read,    Op::result,
                                       Op::add,      Op::multiply, Op::minimum, Op::maximum};
    return std::ranges::count(linear, instruction.op) != 0;
  };
  return std::ranges::all_of(flatten(output_values(problem)).instructions, is_linear);
}

double epilogue_cycles(const Machine& machine, const Problem& problem, bool takes_bf16) {
  const Operand& output = problem.outputs.front().operand;
  const bool is_contiguous = output.strides.back() == 1 || output.shape.back() == 1;
  const bool is_direct = (output.dtype == result_type(problem) || (takes_bf16 && output.dtype == DType::bf16)) &&
                         is_contiguous && has_linear_epilogue(problem);
  // Most of an integer product's epilogue runs in a Requantiser.
  const double share = result_type(problem) == DType::i32 ? 0.3 : 1;
  return is_direct ? 0 : share * element_cycles(machine, output_values(problem)) + (is_contiguous ? 0 : 0.6);
}

}  // namespace baton::cpu
