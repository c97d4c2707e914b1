#include "routing/chain_apart.hpp"

#include <algorithm>

#include "problem/chain.hpp"
#include "routing/routes.hpp"
#include "routing/sequence.hpp"

namespace baton {
namespace {

std::array<Part, 2> links_of(const Problem& chain, Temporaries& temporaries) {
  const Part whole = Part::whole(chain);
  Part product{product_of(chain), whole.inputs};
  Part follower{follower_of(chain), whole.inputs, whole.outputs};
  const Output& last = chain.outputs.back();
  const Operand& link = std::get<Chain>(chain.kind).link.operand;
  const bool keeps_link = chain.outputs.size() > 1 && last.value.op() == Op::result &&
                          last.value.slot() == Chain::link_slot && last.operand.dtype == link.dtype &&
                          same_elements(last.operand, link);
  if (keeps_link) {
    product.problem.outputs.front().operand = follower.problem.inputs.back() = last.operand;
    product.outputs = {whole.outputs.back()};
    follower.problem.outputs.pop_back();
    follower.outputs.pop_back();
  } else {
    product.outputs = {temporaries.reserve(link)};
  }
  follower.inputs.push_back(product.outputs.front());
  product.compact();
  follower.compact();
  return {product, follower};
}

}  // namespace

void offer_chain_apart(const Backend& backend, const Problem& chain, Offers& offers) {
  Temporaries temporaries;
  const auto [product, follower] = links_of(chain, temporaries);
  const std::vector<Route> followers = routes_for(backend, follower.problem).routes;
  const Offers products = routes_for(backend, product.problem);
  offers.refusals.insert(offers.refusals.end(), products.refusals.begin(), products.refusals.end());
  for (const Route& first : products.routes) {
    // The best predicted that asks for no more compiling than the product's route does.
    const auto second = std::ranges::find_if(followers, [&](const Route& route) {
      return !route.vendor && route.standby == first.standby && (first.specialised || !route.specialised);
    });
    if (second == followers.end()) continue;
    Route both = in_sequence(first, {product.run_by(first), follower.run_by(*second)}, temporaries.bytes);
    both.name += "+apart";
    offers.add(std::move(both));
  }
}

}  // namespace baton
