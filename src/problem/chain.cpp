#include "problem/chain.hpp"

#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

template <class Variant>
Kind as_kind(const Variant& part) {
  return std::visit([](const auto& core) { return Kind{core}; }, part);
}

std::optional<Chain> chain_of(const Problem& product, const Problem& follower, bool keeps_link) {
  const Output& link = product.outputs.front();
  const auto* reduce = follower.as<Reduce>();
  if (product.as<Matmul>() != nullptr && reduce != nullptr && reduce->axes == 1)
    return Chain{*product.as<Matmul>(), link, *reduce, keeps_link};
  if (product.as<Conv>() != nullptr && follower.as<Pool>() != nullptr && !keeps_link)
    return Chain{*product.as<Conv>(), link, *follower.as<Pool>()};
  return std::nullopt;
}

}  // namespace

std::optional<Problem> chained(const Problem& product, const Problem& follower, int link, int first_scalar,
                               bool keeps_link) {
  const Problem first = simplify(product);
  Problem second = simplify(follower);
  const auto& [value, stored, overwrites] = first.outputs.front();
  const Operand& seen = second.inputs[link];
  if (first.outputs.size() != 1 || overwrites >= 0 || !is_row_major(stored) || !same_elements(stored, seen) ||
      stored.dtype != seen.dtype || is_loaded(second, link)) {
    return std::nullopt;
  }

  const Expr linked = Expr::result(Chain::link_slot, stored.dtype);
  rewrite_values(second, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::scalar) return with_slot(node, first_scalar + node.slot());
    if (!uses_input(node.op())) return std::nullopt;
    return node.slot() == link ? linked : with_slot(node, static_cast<int>(first.inputs.size()) + node.slot());
  });
  const std::optional<Chain> chain = chain_of(first, second, keeps_link);
  if (!chain) return std::nullopt;
  Problem whole{*chain, second.shape, first.inputs, second.outputs, first.precision};
  whole.inputs.insert(whole.inputs.end(), second.inputs.begin(), second.inputs.end());
  if (keeps_link) whole.outputs.push_back({linked, stored});
  return whole;
}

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
