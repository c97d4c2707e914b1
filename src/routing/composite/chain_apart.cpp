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
  Subproblem leader{leader_of(problem), whole.inputs};
  Subproblem follower{follower_of(problem), whole.inputs, whole.outputs, scalar_count(leader.problem)};
  // With its scalars numbered from 0, the follower shares its kernels with the same problem outside a Chain.
  rewrite_values(follower.problem, [&](const Expr& node) {
    return node.op() == Op::scalar ? std::optional{with_slot(node, node.slot() - follower.first_scalar)} : std::nullopt;
  });
  if (chain.keeps_link) {
    leader.outputs = {whole.outputs.back()};
    follower.outputs.pop_back();
    follower.problem.outputs.resize(follower.outputs.size());
  } else {
    leader.outputs = {reserve_array(temporaries, chain.link.operand)};
  }
  follower.inputs.push_back(leader.outputs.front());
  leader.compact();
  follower.compact();
  return {leader, follower};
}

}  // namespace

void offer_chain_apart(const Backend& backend, const Problem& chain, RouteQuery query, Offers& offers) {
  WorkspaceLayout temporaries;
  const auto [leader, follower] = halves_of(chain, temporaries);
  const bool has_prologue = std::get<Chain>(chain.kind).has_prologue();
  const std::vector<Route> others =
      routes_for(backend, (has_prologue ? leader : follower).problem, {.is_general_only = query.is_general_only})
          .routes;
  const Offers cores = routes_for(backend, (has_prologue ? follower : leader).problem, query);
  offers.refusals.insert(offers.refusals.end(), cores.refusals.begin(), cores.refusals.end());
  for (const Route& core : cores.routes) {
    // For the other half, take the best predicted route that needs no more compiling than the core's does.
    const auto other = std::ranges::find_if(others, [&](const Route& route) {
      return !route.vendor && route.standby == core.standby && (core.specialised || !route.specialised);
    });
    if (other == others.end()) continue;
    Route both =
        in_sequence(core, {leader.run_by(has_prologue ? *other : core), follower.run_by(has_prologue ? core : *other)},
                    temporaries);
    both.name += "+apart";
    offers.add(std::move(both));
  }
}

}  // namespace baton
