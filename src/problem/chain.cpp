#include "problem/chain.hpp"

#include "problem/simplify.hpp"
#include "problem/slots.hpp"
#include "problem/symbolic.hpp"

namespace baton {
namespace {

template <class Variant>
Kind as_kind(const Variant& part) {
  return std::visit([](const auto& core) { return Kind{core}; }, part);
}

template <class Int>
std::optional<BasicChain<Int>> chain_of(const BasicProblem<Int>& product, const BasicProblem<Int>& follower,
                                        bool keeps_link) {
  const BasicOutput<Int>& link = product.outputs.front();
  const auto* reduce = follower.template as<Reduce>();
  if (product.template as<BasicMatmul<Int>>() != nullptr && reduce != nullptr && reduce->axes == 1)
    return BasicChain<Int>{*product.template as<BasicMatmul<Int>>(), link, *reduce, keeps_link};
  if (product.template as<BasicConv<Int>>() != nullptr && follower.template as<BasicPool<Int>>() != nullptr &&
      !keeps_link)
    return BasicChain<Int>{*product.template as<BasicConv<Int>>(), link, *follower.template as<BasicPool<Int>>()};
  return std::nullopt;
}

}  // namespace

template <class Int>
std::optional<BasicProblem<Int>> chained(const BasicProblem<Int>& product, const BasicProblem<Int>& follower, int link,
                                         int first_scalar, bool keeps_link) {
  const BasicProblem<Int> first = simplify(product);
  BasicProblem<Int> second = simplify(follower);
  const auto& [value, stored, overwrites] = first.outputs.front();
  const BasicOperand<Int>& seen = second.inputs[link];
  if (first.outputs.size() != 1 || overwrites >= 0 || !is_row_major(stored) || !same_elements(stored, seen) ||
      stored.dtype != seen.dtype || is_loaded(second, link)) {
    return std::nullopt;
  }

  const Expr linked = Expr::result(BasicChain<Int>::link_slot, stored.dtype);
  rewrite_values(second, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::scalar) return with_slot(node, first_scalar + node.slot());
    if (!uses_input(node.op())) return std::nullopt;
    return node.slot() == link ? linked : with_slot(node, static_cast<int>(first.inputs.size()) + node.slot());
  });
  const std::optional<BasicChain<Int>> chain = chain_of(first, second, keeps_link);
  if (!chain) return std::nullopt;
  BasicProblem<Int> whole{*chain, second.shape, first.inputs, second.outputs, first.precision};
  whole.inputs.insert(whole.inputs.end(), second.inputs.begin(), second.inputs.end());
  if (keeps_link) whole.outputs.push_back({linked, stored});
  return whole;
}

template std::optional<Problem> chained(const Problem&, const Problem&, int, int, bool);
template std::optional<SymProblem> chained(const SymProblem&, const SymProblem&, int, int, bool);

Problem product_of(const Problem& chain) {
  const auto& [product, link, follower, keeps_link] = std::get<Chain>(chain.kind);
  return {as_kind(product), link.operand.shape, chain.inputs, {link}, chain.precision};
}

Problem follower_of(const Problem& chain) {
  const auto& [product, link, follower, keeps_link] = std::get<Chain>(chain.kind);
  Problem alone{as_kind(follower), chain.shape, chain.inputs, chain.outputs};
  const Expr read = add_input(alone, link.operand);
  rewrite_values(alone, [&](const Expr& node) {
    return node.op() == Op::result && node.slot() == Chain::link_slot ? std::optional{read} : std::nullopt;
  });
  return alone;
}

}  // namespace baton
