#include "routing/composite/chain_apart.hpp"

#include <algorithm>

#include "problem/chain.hpp"
#include "problem/slots.hpp"
#include "routing/composite/sequence.hpp"
#include "routing/routes.hpp"

namespace baton {
namespace {

std::array<Subproblem, 2> halves_of(const Problem& problem, WorkspaceLayout& temporaries) {
  const auto& chain = std::get<Chain>(problem.kind);
  const Subproblem whole = Subproblem::whole(problem);
  Subproblem product{product_of(problem), whole.inputs};
  Subproblem follower{follower_of(problem), whole.inputs, whole.outputs, scalar_count(product.problem)};
  // With its scalars numbered from 0, the follower shares its kernels with the same problem outside a Chain.
  rewrite_values(follower.problem, [&](const Expr& node) {
    return node.op() == Op::scalar ? std::optional{with_slot(node, node.slot() - follower.first_scalar)} : std::nullopt;
  });
  if (chain.keeps_link) {
    product.problem.outputs.front().operand = follower.problem.inputs.back() = problem.outputs.back().operand;
    product.outputs = {whole.outputs.back()};
    follower.problem.outputs.pop_back();
    follower.outputs.pop_back();
  } else {
    product.outputs = {reserve_array(temporaries, chain.link.operand)};
  }
  follower.inputs.push_back(product.outputs.front());
  product.compact();
  follower.compact();
  return {product, follower};
}

}  // namespace

void offer_chain_apart(const Backend& backend, const Problem& chain, RouteQuery query, Offers& offers) {
  WorkspaceLayout temporaries;
  const auto [product, follower] = halves_of(chain, temporaries);
  const std::vector<Route> followers =
      routes_for(backend, follower.problem, {.is_general_only = query.is_general_only}).routes;
  const Offers products = routes_for(backend, product.problem, query);
  offers.refusals.insert(offers.refusals.end(), products.refusals.begin(), products.refusals.end());
  for (const Route& first : products.routes) {
    // Take the best predicted follower that needs no more compiling than the product's route does.
    const auto second = std::ranges::find_if(followers, [&](const Route& route) {
      return !route.vendor && route.standby == first.standby && (first.specialised || !route.specialised);
    });
    if (second == followers.end()) continue;
    Route both = in_sequence(first, {product.run_by(first), follower.run_by(*second)}, temporaries);
    both.name += "+apart";
    offers.add(std::move(both));
  }
}

}  // namespace baton
