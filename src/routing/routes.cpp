#include "routing/routes.hpp"

#include <algorithm>
#include <utility>

#include "baton/error.hpp"
#include "problem/chain.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"
#include "routing/composite/attention_pieces.hpp"
#include "routing/composite/chain_apart.hpp"
#include "routing/composite/convolution_forms.hpp"
#include "routing/composite/patches.hpp"
#include "routing/composite/planar_forms.hpp"
#include "routing/composite/separable_pool.hpp"
#include "routing/composite/splitter.hpp"

namespace baton {
namespace {

bool has_family(const std::vector<Route>& routes, std::string_view family) {
  return std::ranges::any_of(routes, [&](const Route& route) { return family_of(route.name) == family; });
}

/// The back end's routes for the splitter's core, as routes for the whole problem with `suffix` after their names.
Offers wrapped_offers(const Backend& backend, const Splitter& splitter, std::string_view suffix, RouteQuery query) {
  Offers offers = backend_offers(backend, simplify(splitter.core()), query);
  for (Route& route : offers.routes) {
    route = splitter.wrap(route);
    route.name += suffix;
  }
  return offers;
}

Offers patch_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  Splitter splitter{backend, problem};
  return splitter.gather_patches() ? wrapped_offers(backend, splitter, "+patches", query) : Offers{};
}

/// Adds the "+stage" and "+split" routes to the back end's own.
void add_staged_routes(const Backend& backend, const Problem& problem, RouteQuery query, Offers& offers) {
  const auto add_all = [&](Offers more) {
    std::ranges::move(more.routes, std::back_inserter(offers.routes));
    offers.refusals = std::move(more.refusals);
  };
  Splitter splitter{backend, problem};
  if (splitter.stage_sources()) {
    Offers staged = wrapped_offers(backend, splitter, "+stage", query);
    // Where a route also runs without the copy, the copy must be predicted to pay.
    std::erase_if(staged.routes, [&](const Route& route) {
      const auto direct = std::ranges::find(offers.routes, route.name.substr(0, route.name.rfind('+')), &Route::name);
      return direct != offers.routes.end() && direct->predicted_seconds <= route.predicted_seconds;
    });
    add_all(std::move(staged));
  }
  const auto is_served = [&](const Refusal& refusal) { return has_family(offers.routes, refusal.family); };
  if (!std::ranges::all_of(offers.refusals, is_served) && splitter.split_epilogue()) {
    Offers split = wrapped_offers(backend, splitter, "+split", query);
    std::erase_if(split.routes, [&](const Route& route) { return has_family(offers.routes, family_of(route.name)); });
    add_all(std::move(split));
  }
  std::erase_if(offers.refusals, is_served);
}

Offers all_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  Offers offers = backend_offers(backend, problem, query);
  if (problem.as<Chain>() != nullptr) offer_chain_apart(backend, problem, query, offers);
  if (sources_of(problem).empty()) return offers;
  try {
    add_staged_routes(backend, problem, query, offers);
    for (Route& route : patch_offers(backend, problem, query).routes) offers.add(std::move(route));
    if (problem.as<Pool>() != nullptr && !backend.description().is_host)
      offer_separable_pool(backend, problem, query, offers);
    if (problem.as<Attention>() != nullptr) offer_attention_in_pieces(backend, problem, {}, offers);
  } catch (const Unsupported& error) {
    offers.refuse("sequences", error.what());
  }
  return offers;
}

/// Builds the one route that the query names.
Offers named_offer(const Backend& backend, const Problem& problem, RouteQuery query) {
  constexpr std::string_view pieces = "pieces/";
  const std::string_view name = query.name;
  const RouteQuery inner{name.substr(0, name.rfind('+')), query.is_general_only};
  const std::string_view suffix = name.substr(inner.name.size());
  Offers offers;
  if (suffix == "+apart" && problem.as<Chain>() != nullptr) {
    offer_chain_apart(backend, problem, inner, offers);
  } else if (name.starts_with(pieces)) {
    offer_attention_in_pieces(backend, problem, name.substr(pieces.size()), offers);
  } else if (suffix == "+separable" && problem.as<Pool>() != nullptr) {
    offer_separable_pool(backend, problem, inner, offers);
  } else if (suffix == "+patches") {
    offers = patch_offers(backend, problem, inner);
  } else if (suffix == "+stage" || suffix == "+split") {
    Splitter splitter{backend, problem};
    const bool is_staged = splitter.stage_sources();
    const bool is_split = suffix == "+split" && splitter.split_epilogue();
    offers = is_staged || is_split ? wrapped_offers(backend, splitter, is_split ? "+split" : "+stage", inner)
                                   : backend_offers(backend, problem, inner);
  } else {
    offers = backend_offers(backend, problem, query);
  }
  return offers;
}

bool has_shared_patch_filter(const Problem& problem) {
  if (problem.as<Chain>() != nullptr) return has_shared_patch_filter(leader_of(problem));
  return patches_of(problem) &&
         problem.inputs[inputs_used_by({&problem.as<Conv>()->filter.value, 1}).front()].shared_by_shapes;
}

Offers wrapped(const Splitter& splitter, Offers offers) {
  for (Route& route : offers.routes) route = splitter.wrap(route);
  return offers;
}

Offers unsorted_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  const auto offers_for = [&](const Problem& core) {
    return query.name.empty() ? all_offers(backend, core, query) : named_offer(backend, core, query);
  };
  // A host's own routes take these convolutions as they are.
  if (problem.as<Conv>() != nullptr && !backend.description().is_host) {
    if (Splitter splitter{backend, problem}; rewrite_as_col2im(splitter) || rewrite_as_im2col(splitter) ||
                                             pad_channels(splitter) || transpose_planes(splitter) ||
                                             stage_filter_alone(splitter))
      return wrapped(splitter, unsorted_offers(backend, simplify(splitter.core()), query));
  }
  if (std::ranges::none_of(problem.inputs, &Operand::shared_by_shapes)) return offers_for(problem);

  if (has_shared_patch_filter(problem)) {
    Offers offers = offers_for(problem);
    std::erase_if(offers.routes, [](const Route& route) { return route.name.find("+patches") == std::string::npos; });
    return offers;
  }
  Splitter splitter{backend, problem};
  if (!splitter.stage_shared_constants()) return offers_for(problem);
  return wrapped(splitter, offers_for(simplify(splitter.core())));
}

Offers planar_matmul_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  const std::optional<Problem> product = as_planar_matmul(problem);
  return product ? unsorted_offers(backend, simplify(*product), query) : Offers{};
}

Offers planar_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  if (!suits_planes(problem)) return {};
  Splitter splitter{backend, problem};
  splitter.stage_shared_constants();
  stage_planes(splitter);
  Offers offers = wrapped_offers(backend, splitter, "", query);
  // A general kernel would multiply the zeros between a transposed convolution's pixels.
  if (problem.as<Conv>()->image_dilation != Conv{}.image_dilation)
    std::erase_if(offers.routes, [](const Route& route) { return !family_of(route.name).ends_with(".planes"); });
  return offers;
}

Offers direct_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  if (!has_few_filters(problem) || std::ranges::any_of(problem.inputs, &Operand::shared_by_shapes)) return {};
  Offers offers = query.name.empty() ? all_offers(backend, problem, query) : named_offer(backend, problem, query);
  // A library's predicted time does not know how badly so few filters fill its tiles.
  std::erase_if(offers.routes, [](const Route& route) { return route.vendor || !route.tensor_cores; });
  return offers;
}

/// On a GPU, the usual routes transpose a planar image, and run a Conv with few filters as col2im. These don't, and
/// compete with those.
constexpr std::array other_forms{std::pair{std::string_view{"+matmul"}, &planar_matmul_offers},
                                 std::pair{std::string_view{"+planar"}, &planar_offers},
                                 std::pair{std::string_view{"+direct"}, &direct_offers}};

Offers offers_in_all_forms(const Backend& backend, const Problem& problem, RouteQuery query) {
  const auto is_named = [&](const auto& form) { return query.name.ends_with(form.first); };
  Offers offers = std::ranges::any_of(other_forms, is_named) ? Offers{} : unsorted_offers(backend, problem, query);
  if (problem.as<Conv>() == nullptr || backend.description().is_host) return offers;
  for (const auto& [suffix, offers_for] : other_forms) {
    if (!query.name.empty() && !query.name.ends_with(suffix)) continue;
    const RouteQuery inner{query.name.substr(0, query.name.rfind('+')), query.is_general_only};
    for (Route& route : offers_for(backend, problem, inner).routes) {
      route.name += suffix;
      if (!route.standby) offers.add(std::move(route));
    }
  }
  return offers;
}

}  // namespace

std::string_view family_of(std::string_view route) { return route.substr(0, route.find_first_of("/+")); }

Offers routes_for(const Backend& backend, const Problem& problem, RouteQuery query) {
  Offers offers;
  try {
    offers = offers_in_all_forms(backend, simplify(problem), query);
  } catch (const Unsupported& error) {
    offers.refuse("sequences", error.what());
  }
  std::ranges::stable_sort(offers.routes, {}, &Route::predicted_seconds);
  return offers;
}

}  // namespace baton
