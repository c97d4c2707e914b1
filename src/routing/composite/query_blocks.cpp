#include "routing/composite/query_blocks.hpp"

#include <algorithm>
#include <numeric>

namespace baton {
namespace {

/// A block has about this many scores at most, unless that leaves its products too few rows to run well.
constexpr int64_t most_scores = int64_t{1} << 25;
constexpr int64_t least_queries = 256;

Subproblem block_of(const Problem& whole, int64_t first, int64_t rows, Location positions) {
  Subproblem block = Subproblem::whole(whole);
  Problem& problem = block.problem;
  const int axis = problem.shape.size() - 2;
  // Each block would pack a constant again.
  for (Operand& input : problem.inputs) input.constant = input.shared_by_shapes = false;

  const auto slice = [&](Operand& operand, Location& location) {
    const int64_t row_bytes = operand.strides[axis] * size_of(operand.dtype);
    operand.shape[axis] = rows;
    operand.alignment = static_cast<int>(std::gcd(int64_t{operand.alignment}, row_bytes));
    location.offset += first * row_bytes;
  };
  const auto add_slice = [&](Operand operand, Location location) {
    slice(operand, location);
    return block.add(operand, location);
  };
  const auto slice_leaves = [&](Expr& value, const Dims& shape) {
    Operand table{{shape, Dims::filled(shape.size(), 0)}, DType::i64};
    table.strides[axis] = 1;
    value = rewrite(value, [&](const Expr& node) -> std::optional<Expr> {
      if (node.op() == Op::read) return add_slice(problem.inputs[node.slot()], block.inputs[node.slot()]);
      if (node.op() == Op::index && node.slot() == axis) return add_slice(table, positions);
      return std::nullopt;
    });
  };

  auto& attention = std::get<Attention>(problem.kind);
  slice_leaves(attention.query.value, attention.query.shape);
  slice_leaves(attention.score, attention.score_shape());
  for (std::size_t number = 0; number < problem.outputs.size(); ++number) {
    slice_leaves(problem.outputs[number].value, problem.shape);
    slice(problem.outputs[number].operand, block.outputs[number]);
  }
  problem.shape[axis] = attention.query.shape[axis] = rows;
  return block;
}

}  // namespace

QueryBlocks query_blocks_of(const Problem& problem, WorkspaceLayout& temporaries) {
  const Dims scores = problem.as<Attention>()->score_shape();
  const int64_t queries = scores[scores.size() - 2];
  const int64_t count = std::min(ceil_div(element_count(scores), most_scores), queries / least_queries);
  const bool is_in_place = std::ranges::any_of(problem.outputs, [](const Output& one) { return one.overwrites >= 0; });
  if (count <= 1 || is_in_place) return {{Subproblem::whole(problem)}};

  const Operand table{row_major({queries}), DType::i64};
  const Location positions = reserve_array(temporaries, table);
  QueryBlocks cut{.positions = Subproblem{{Map{}, table.shape, {}, {{Expr::index(0), table}}}, {}, {positions}}};
  const int64_t rows = ceil_div(queries, count);
  for (int64_t first = 0; first < queries; first += rows)
    cut.blocks.push_back(block_of(problem, std::min(first, queries - rows), rows, positions));
  return cut;
}

}  // namespace baton
