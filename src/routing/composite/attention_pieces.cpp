#include "routing/composite/attention_pieces.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "problem/softmax.hpp"
#include "routing/composite/query_blocks.hpp"
#include "routing/composite/staging.hpp"
#include "routing/routes.hpp"

namespace baton {
namespace {

/// The first variant takes the best predicted route of each product, the second takes the runners-up, and so on.
constexpr std::size_t most_variants = 4;

/// The scores grow with the square of the length. Above this many, a GPU that has a fused route is offered no unfused
/// one, since the memory would outweigh a small gain in speed.
constexpr int64_t most_scores_by_choice = int64_t{1} << 22;

std::array<Subproblem, 3> parts_of(const Subproblem& whole, WorkspaceLayout& temporaries) {
  const auto& attention = std::get<Attention>(whole.problem.kind);
  std::array parts{whole, whole, whole};
  auto& [qk, softmax, pv] = parts;
  qk.problem.shape = softmax.problem.shape = attention.score_shape();

  qk.problem.kind = Matmul{attention.query, attention.key};
  const Operand products = staged_result(qk.problem);
  qk.problem.outputs = {{Expr::result(0, products.dtype), products}};
  qk.outputs = {reserve_array(temporaries, products)};

  const auto [reduce, weight] = attention_weights(attention, softmax.add(products, qk.outputs.front()));
  const DType dtype = attention.value.dtype();
  const Operand weights = staged_source(qk.problem, {Expr::constant(0, dtype), products.shape});
  softmax.problem.kind = reduce;
  softmax.problem.precision = Precision::f32;
  softmax.problem.outputs = {{weight, weights}};
  softmax.outputs = {reserve_array(temporaries, weights)};

  pv.problem.kind = Matmul{{pv.add(weights, softmax.outputs.front()), weights.shape}, attention.value};
  for (Subproblem& part : parts) part.compact();
  return parts;
}

std::vector<Route> general_routes(const Backend& backend, const Problem& problem, std::string_view wanted) {
  Offers offers = routes_for(backend, problem, {wanted, true});
  std::erase_if(offers.routes, [](const Route& route) { return route.vendor || route.specialised; });
  if (offers.routes.empty()) fail<Unsupported>("{} has no route", summary_of(problem));
  return std::move(offers.routes);
}

Route map_route(const Backend& backend, const Problem& map, bool wants_standby) {
  const std::vector<Route> routes = general_routes(backend, map, {});
  const auto found = std::ranges::find(routes, wants_standby, &Route::standby);
  return found != routes.end() ? *found : routes.front();
}

}  // namespace

void offer_attention_in_pieces(const Backend& backend, const Problem& problem, std::string_view wanted,
                               Offers& offers) {
  const auto& attention = std::get<Attention>(problem.kind);
  const bool has_fused_route = !std::ranges::all_of(offers.routes, &Route::specialised);
  if (has_fused_route && !backend.description().is_host &&
      element_count(attention.score_shape()) > most_scores_by_choice)
    return offers.refuse("pieces", "it would store too many scores, and another route stores none");

  WorkspaceLayout temporaries;
  const QueryBlocks cut = query_blocks_of(problem, temporaries);
  const WorkspaceLayout before_scores = temporaries;
  std::vector<std::array<Subproblem, 3>> blocks;
  for (const Subproblem& block : cut.blocks) {
    temporaries = before_scores;
    blocks.push_back(parts_of(block, temporaries));
  }
  const std::array<Subproblem, 3>& parts = blocks.front();
  const std::size_t separator = wanted.find(';');
  std::vector<Route> firsts = general_routes(backend, parts[0].problem, wanted.substr(0, separator));
  const std::vector<Route> softmaxes = general_routes(backend, parts[1].problem, {});
  std::vector<Route> seconds = general_routes(backend, parts[2].problem, wanted.substr(separator + 1));
  const auto offer = [&](const Route& first, const Route& second) {
    const auto softmax = std::ranges::find(softmaxes, first.standby, &Route::standby);
    if (softmax == softmaxes.end()) return;
    const Route whole{.name = formatted("pieces/{};{}", first.name, second.name),
                      .tensor_cores = first.tensor_cores,
                      .standby = first.standby};
    std::vector<SequenceStep> steps;
    if (cut.positions)
      steps.push_back(cut.positions->run_by(map_route(backend, cut.positions->problem, first.standby)));
    for (const auto& [qk, weights, pv] : blocks)
      steps.insert(steps.end(), {qk.run_by(first), weights.run_by(*softmax), pv.run_by(second)});
    offers.add(in_sequence(whole, std::move(steps), temporaries));
  };

  // The slowest standby routes are the ones that take every size.
  const auto first_standby = std::ranges::find_if(firsts.rbegin(), firsts.rend(), &Route::standby);
  const auto second_standby = std::ranges::find_if(seconds.rbegin(), seconds.rend(), &Route::standby);
  if (first_standby != firsts.rend() && second_standby != seconds.rend()) offer(*first_standby, *second_standby);
  std::erase_if(firsts, std::mem_fn(&Route::standby));
  std::erase_if(seconds, std::mem_fn(&Route::standby));
  if (firsts.empty() || seconds.empty()) return;
  for (std::size_t rank = 0; rank < std::min(most_variants, std::max(firsts.size(), seconds.size())); ++rank)
    offer(firsts[rank < firsts.size() ? rank : 0], seconds[rank < seconds.size() ? rank : 0]);
}

}  // namespace baton
