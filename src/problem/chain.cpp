#include "problem/chain.hpp"

#include <numeric>

#include "problem/lower/indexing.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"
#include "problem/symbolic.hpp"

namespace baton {
namespace {

template <class Variant>
Kind as_kind(const Variant& part) {
  return std::visit([](const auto& core) { return Kind{core}; }, part);
}

/// The chain of these kinds, if the problems have them.
template <class Leader, class Follower, class Int>
std::optional<BasicChain<Int>> pair_of(const BasicProblem<Int>& leader, const BasicProblem<Int>& follower) {
  if (leader.template as<Leader>() == nullptr || follower.template as<Follower>() == nullptr) return std::nullopt;
  return BasicChain<Int>{*leader.template as<Leader>(), leader.outputs.front(), *follower.template as<Follower>()};
}

template <class Int>
bool reduces_rows(const BasicProblem<Int>& problem) {
  return problem.template as<Reduce>() != nullptr && problem.template as<Reduce>()->axes == 1;
}

template <class Int>
std::optional<BasicChain<Int>> chain_of(const BasicProblem<Int>& leader, const BasicProblem<Int>& follower,
                                        bool sees_link_as_stored, bool keeps_link) {
  if (leader.template as<Map>() != nullptr) {
    if (keeps_link) return std::nullopt;
    if (follower.template as<BasicMatmul<Int>>() == nullptr) return pair_of<Map, BasicAttention<Int>>(leader, follower);
    return sees_link_as_stored ? pair_of<Map, BasicMatmul<Int>>(leader, follower) : std::nullopt;
  }
  if (!sees_link_as_stored) return std::nullopt;
  if (reduces_rows(follower)) return pair_of<BasicMatmul<Int>, Reduce>(leader, follower);
  if (reduces_rows(leader) && known_equal(leader.outputs.front().operand.shape, leader.shape))
    return pair_of<Reduce, BasicMatmul<Int>>(leader, follower);
  return keeps_link ? std::nullopt : pair_of<BasicConv<Int>, BasicPool<Int>>(leader, follower);
}

/// Gives a Map that was simplified to one axis the shape in which a product reads its result.
template <class Int>
void restore_rows(BasicProblem<Int>& map, const BasicDims<Int>& shape) {
  if (map.template as<Map>() == nullptr || map.shape.size() != 1 || shape.size() != 2 || map.outputs.size() != 1 ||
      !is_pointwise(map.outputs.front().value) || !known_equal(map.shape[0], element_count(shape))) {
    return;
  }
  const auto split = [&](BasicOperand<Int>& operand) {
    const Int stride = operand.strides.back();
    operand = viewed<Int>(operand, {shape, {is_one(shape[0]) ? Int{0} : stride * shape[1], stride}});
  };
  for (const int slot : inputs_used_by({&map.outputs.front().value, 1})) split(map.inputs[slot]);
  split(map.outputs.front().operand);
  map.shape = shape;
}

/// Whether the input is the core's first source, and no other Expr uses it.
template <class Int>
bool is_only_first_source(const BasicProblem<Int>& problem, int input) {
  const std::vector<Expr> values = all_values(problem);
  return plain_input(*sources_of(problem).front()) == input &&
         std::ranges::count(inputs_used_by(std::span{values}.subspan(1)), input) == 0;
}

}  // namespace

template <class Int>
std::optional<BasicProblem<Int>> chained(const BasicProblem<Int>& leader, const BasicProblem<Int>& follower, int link,
                                         int first_scalar, bool keeps_link) {
  BasicProblem<Int> first = simplify(leader);
  const BasicProblem<Int> alone = simplify(follower);
  if (alone.template as<BasicMatmul<Int>>() != nullptr) restore_rows(first, alone.inputs[link].shape);
  const auto& [value, stored, overwrites] = first.outputs.front();
  const BasicOperand<Int>& seen = alone.inputs[link];
  if (first.outputs.size() != 1 || overwrites >= 0 || !is_row_major(stored) || stored.dtype != seen.dtype ||
      is_loaded(alone, link)) {
    return std::nullopt;
  }

  const Expr linked = Expr::result(BasicChain<Int>::link_slot, stored.dtype);
  BasicProblem<Int> second = alone;
  rewrite_values(second, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::scalar) return with_slot(node, first_scalar + node.slot());
    if (!uses_input(node.op())) return std::nullopt;
    return node.slot() == link ? linked : with_slot(node, static_cast<int>(first.inputs.size()) + node.slot());
  });
  std::optional<BasicChain<Int>> chain = chain_of(first, second, same_elements(stored, seen), keeps_link);
  if (!chain || (chain->has_prologue() && !is_only_first_source(alone, link))) return std::nullopt;
  chain->seen = seen;
  chain->keeps_link = keeps_link;
  const BasicProblem<Int>& core = chain->has_prologue() ? second : first;
  BasicProblem<Int> whole{*chain, second.shape, first.inputs, second.outputs, core.precision, core.may_quantise_a};
  whole.inputs.insert(whole.inputs.end(), second.inputs.begin(), second.inputs.end());
  if (keeps_link) whole.outputs.push_back({linked, stored});
  return whole;
}

template std::optional<Problem> chained(const Problem&, const Problem&, int, int, bool);
template std::optional<SymProblem> chained(const SymProblem&, const SymProblem&, int, int, bool);

Problem leader_of(const Problem& chain) {
  const auto& parts = std::get<Chain>(chain.kind);
  Problem alone{as_kind(parts.leader), parts.link.operand.shape, chain.inputs, {parts.link}};
  if (parts.keeps_link) alone.outputs.front().operand = chain.outputs.back().operand;
  if (parts.has_prologue()) return alone;
  alone.precision = chain.precision;
  alone.may_quantise_a = chain.may_quantise_a;
  return alone;
}

Problem follower_of(const Problem& chain) {
  const auto& parts = std::get<Chain>(chain.kind);
  Problem alone{as_kind(parts.follower), chain.shape, chain.inputs, chain.outputs};
  const Operand& stored = parts.keeps_link ? chain.outputs.back().operand : parts.link.operand;
  const Expr read = add_input(alone, viewed(stored, parts.seen));
  rewrite_values(alone, [&](const Expr& node) {
    return node.op() == Op::result && node.slot() == Chain::link_slot ? std::optional{read} : std::nullopt;
  });
  if (!parts.has_prologue()) return alone;
  if (parts.keeps_link) alone.outputs.pop_back();
  // A family finds the heads that share their keys, and so on, by strides of 0.
  Operand& link = alone.inputs.back();
  for (int axis = 0; axis < link.rank(); ++axis) link.strides[axis] *= link.shape[axis] == 1 ? 0 : 1;
  alone.precision = chain.precision;
  alone.may_quantise_a = chain.may_quantise_a;
  return alone;
}

Problem core_of(const Problem& chain) {
  return std::get<Chain>(chain.kind).has_prologue() ? follower_of(chain) : leader_of(chain);
}

std::optional<Problem> prologue_over_queries(const Problem& chain) {
  const auto& parts = std::get<Chain>(chain.kind);
  if (!std::holds_alternative<Attention>(parts.follower)) return std::nullopt;
  Problem map = leader_of(chain);
  const Layout& queries = parts.seen;
  if (queries.rank() == max_rank || !is_dense(queries) || queries.strides.back() != 1 ||
      element_count(queries.shape) != element_count(map.shape) || contains(parts.link.value, Op::index) ||
      element_count(map.shape) == 0) {
    return std::nullopt;
  }
  Layout halves = queries;
  const int64_t run = std::gcd(map.shape.back(), queries.shape.back());
  halves.shape.back() /= run;
  halves.strides.back() = run;
  halves.shape.push_back(run);
  halves.strides.push_back(1);

  // The link is row-major, so in the order of memory the two shapes count through the same points.
  const Dims order = memory_order(halves);
  for (const int slot : inputs_used_by({&parts.link.value, 1})) {
    if (is_loaded(map, slot)) continue;
    const std::optional<Layout> layout = reshaped<int64_t>(map.inputs[slot], permuted(halves.shape, order));
    if (!layout) return std::nullopt;
    map.inputs[slot] = viewed(map.inputs[slot], permuted(*layout, inverted(order)));
  }
  map.shape = halves.shape;
  map.outputs.front().operand = viewed(parts.link.operand, halves);
  return map;
}

std::optional<Problem> with_computed_queries(const Problem& chain) {
  const std::optional<Problem> map = prologue_over_queries(chain);
  if (!map) return std::nullopt;
  std::vector<Expr> indices = lower::own_indices(chain.shape.size());
  const Expr channel = indices.back();
  indices.back() = channel / map->shape.back();
  indices.push_back(call(Op::remainder, {channel, constant_like(channel, map->shape.back())}));
  const Expr value = rewrite(map->outputs.front().value, [&](const Expr& node) {
    return node.op() == Op::read ? std::optional{Expr::load(node.slot(), node.dtype(), indices)} : std::nullopt;
  });

  Problem attention = follower_of(chain);
  attention.inputs = map->inputs;
  Source& query = std::get<Attention>(attention.kind).query;
  query.value = cast(value, query.dtype());
  return attention;
}

}  // namespace baton
