#include "routing/composite/attention_pieces.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/softmax.hpp"
#include "routing/composite/sequence.hpp"
#include "routing/composite/staging.hpp"
#include "routing/routes.hpp"

namespace baton {
namespace {

/// The first takes the best predicted route of each piece, the second each one's runner-up, and so on.
constexpr std::size_t most_variants = 4;

std::array<Subproblem, 3> parts_of(const Problem& problem, Temporaries& temporaries) {
  const auto& attention = std::get<Attention>(problem.kind);
  std::array parts{Subproblem::whole(problem), Subproblem::whole(problem), Subproblem::whole(problem)};
  auto& [scoring, weighing, summing] = parts;
  scoring.problem.shape = weighing.problem.shape = attention.score_shape();

  scoring.problem.kind = Matmul{attention.query, attention.key};
  const Operand products = staged_result(scoring.problem);
  scoring.problem.outputs = {{Expr::result(0, products.dtype), products}};
  scoring.outputs = {temporaries.reserve(products)};

  const auto [softmax, weight] = attention_weights(attention, weighing.add(products, scoring.outputs.front()));
  const DType dtype = attention.value.dtype();
  const Operand weights = staged_source(scoring.problem, {Expr::constant(0, dtype), products.shape});
  weighing.problem.kind = softmax;
  weighing.problem.precision = Precision::f32;
  weighing.problem.outputs = {{weight, weights}};
  weighing.outputs = {temporaries.reserve(weights)};

  summing.problem.kind = Matmul{{summing.add(weights, weighing.outputs.front()), weights.shape}, attention.value};
  for (Subproblem& part : parts) part.compact();
  return parts;
}

std::vector<Route> own_routes(const Backend& backend, const Problem& problem) {
  Offers offers = routes_for(backend, problem);
  std::erase_if(offers.routes, [](const Route& route) { return route.vendor || route.specialised; });
  if (offers.routes.empty()) fail<Unsupported>("{} has no route", summary_of(problem));
  return std::move(offers.routes);
}

}  // namespace

void offer_attention_in_pieces(const Backend& backend, const Problem& problem, Offers& offers) {
  Temporaries temporaries;
  const std::array<Subproblem, 3> parts = parts_of(problem, temporaries);
  std::array<std::vector<Route>, 3> routes;
  std::ranges::transform(parts, routes.begin(),
                         [&](const Subproblem& part) { return own_routes(backend, part.problem); });
  const auto offer = [&](const auto& pick) {
    std::vector<SequenceStep> pieces;
    pieces.reserve(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) pieces.push_back(parts[i].run_by(pick(i)));
    const Route whole{.name = formatted("pieces/{};{}", pieces[0].route.name, pieces[2].route.name),
                      .tensor_cores = pieces[0].route.tensor_cores,
                      .standby = pieces[0].route.standby};
    offers.add(in_sequence(whole, std::move(pieces), temporaries.bytes));
  };
  const auto standby = [&](std::size_t i) { return *std::ranges::find_if(routes[i], &Route::standby); };
  if (std::ranges::all_of(routes, [](const auto& some) { return std::ranges::any_of(some, &Route::standby); }))
    offer(standby);
  for (std::vector<Route>& some : routes) std::erase_if(some, std::mem_fn(&Route::standby));
  for (std::size_t rank = 0; rank < std::min(most_variants, std::max(routes[0].size(), routes[2].size())); ++rank)
    offer([&](std::size_t i) { return routes[i][i != 1 && rank < routes[i].size() ? rank : 0]; });
}

}  // namespace baton
