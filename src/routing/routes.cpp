#include "routing/routes.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"
#include "routing/composite/attention_pieces.hpp"
#include "routing/composite/chain_apart.hpp"
#include "routing/composite/patches.hpp"
#include "routing/composite/sequence.hpp"
#include "routing/composite/staging.hpp"
#include "runtime/inside.hpp"

namespace baton {
namespace {

Offers offers_for(const Backend& backend, const Problem& problem) {
  Offers offers;
  backend.offer(simplify(problem), offers);
  return offers;
}

/// A problem from which Maps are peeled off, to run before and after what is left of it.
class Splitter {
 public:
  Splitter(const Backend& backend, const Problem& problem) : backend_(backend), core_(Subproblem::whole(problem)) {}

  /// Each returns whether there was anything to peel off.
  bool stage_sources() {
    bool has_staged = false;
    for (Source* source : sources_of(core_.problem)) {
      if (is_contiguous_and_aligned(core_.problem, *source)) continue;
      const Operand staged = staged_source(core_.problem, *source);
      source->value = stage(source->value, core_.problem.inputs, staged, broadcast_to(staged, source->shape).value());
      has_staged = true;
    }
    core_.compact();
    return has_staged;
  }

  bool cut_patches() {
    const std::optional<std::array<Patches, 2>> cut = patches_of(core_.problem);
    if (!cut) return false;
    const std::vector<Source*> sources = sources_of(core_.problem);
    for (int i = 0; i < 2; ++i) {
      const auto& [inputs, gathered, shape] = (*cut)[i];
      *sources[i] = {stage(sources[i]->value, inputs, gathered, row_major(shape)), shape};
    }
    std::get<Conv>(core_.problem.kind).window = {};
    core_.compact();
    return true;
  }

  bool split_outputs() {
    Problem& problem = core_.problem;
    const Operand& output = problem.outputs.front().operand;
    if (has_plain_output(problem) && is_contiguous_and_aligned(problem, output) && output.dtype == result_type(problem))
      return false;

    const Operand result = staged_result(problem);
    const Location temporary = temporaries_.reserve(result);
    Subproblem epilogue = core_;
    epilogue.problem.kind = Map{};
    rewrite_values(epilogue.problem, result_as(epilogue.add(result, temporary)));
    epilogue.compact();
    after_.push_back(as_step(epilogue));

    problem.outputs = {{Expr::result(0, result.dtype), result}};
    core_.outputs = {temporary};
    core_.compact();
    return true;
  }

  /// The back end's answer to what is left, with each route wrapped in the Maps.
  Offers offers() const {
    Offers offers = offers_for(backend_, core_.problem);
    std::erase_if(offers.routes, std::mem_fn(&Route::standby));
    for (Route& route : offers.routes) {
      std::vector<SequenceStep> pieces = before_;
      pieces.push_back(core_.run_by(route));
      pieces.insert(pieces.end(), after_.begin(), after_.end());
      route = in_sequence(route, std::move(pieces), temporaries_.bytes);
    }
    return offers;
  }

 private:
  /// Stores `value`, an Expr of `inputs`, as `staged`. Returns the core's read of that, which sees it as `view`.
  Expr stage(const Expr& value, const std::vector<Operand>& inputs, Operand staged, const Layout& view) {
    Subproblem copy{{Map{}, staged.shape, inputs, {{value, staged}}}, core_.inputs};
    copy.compact();
    if (!contains(value, Op::load)) {
      for (Operand& input : copy.problem.inputs) input.shape = staged.shape;
    }

    const bool is_empty = element_count(staged.shape) == 0;
    staged.constant =
        !is_empty && copy.inputs.size() == 1 && copy.problem.inputs.front().constant && scalar_count(copy.problem) == 0;
    const Location location = staged.constant ? copy.inputs.front() : temporaries_.reserve(staged);
    copy.outputs = {location};
    if (!is_empty) before_.push_back(as_step(copy));
    if (staged.constant) {
      before_.back().packed_format = key_of(copy.problem);
      before_.back().packed_bytes = bytes_of(staged, staged.dtype);
    }
    return core_.add(viewed(staged, view), location);
  }

  SequenceStep as_step(const Subproblem& map) const {
    Offers offers = offers_for(backend_, map.problem);
    std::erase_if(offers.routes, [](const Route& route) { return route.specialised || route.vendor; });
    if (offers.routes.empty()) {
      fail<Unsupported>("{}: {}", backend_.description().id, offers.refusals.empty() ? "" : offers.refusals[0].reason);
    }
    return map.run_by(*std::ranges::min_element(offers.routes, {}, &Route::predicted_seconds));
  }

  const Backend& backend_;
  Subproblem core_;
  std::vector<SequenceStep> before_;
  std::vector<SequenceStep> after_;
  Temporaries temporaries_;
};

bool has_family(const std::vector<Route>& routes, std::string_view family) {
  return std::ranges::any_of(routes, [&](const Route& route) { return family_of(route.name) == family; });
}

void add_patches(const Backend& backend, const Problem& problem, Offers& offers) {
  Splitter splitter{backend, problem};
  if (!splitter.cut_patches()) return;
  for (Route& route : splitter.offers().routes) {
    route.name += "+patches";
    offers.add(std::move(route));
  }
}

void add_sequences(const Backend& backend, const Problem& problem, Offers& offers) {
  Splitter splitter{backend, problem};
  std::vector<Route> added;
  if (splitter.stage_sources()) {
    Offers staged = splitter.offers();
    for (Route& route : staged.routes) {
      // Copying first is only worth a trial where it is expected to gain.
      const auto direct = std::ranges::find(offers.routes, route.name, &Route::name);
      if (direct != offers.routes.end() && direct->predicted_seconds <= route.predicted_seconds) continue;
      route.name += "+stage";
      added.push_back(std::move(route));
    }
    offers.refusals = std::move(staged.refusals);
  }
  offers.routes.insert(offers.routes.end(), added.begin(), added.end());
  added.clear();

  const auto is_served = [&](const Refusal& refusal) { return has_family(offers.routes, refusal.family); };
  if (!std::ranges::all_of(offers.refusals, is_served) && splitter.split_outputs()) {
    Offers split = splitter.offers();
    for (Route& route : split.routes) {
      if (has_family(offers.routes, family_of(route.name))) continue;
      route.name += "+split";
      added.push_back(std::move(route));
    }
    offers.refusals = std::move(split.refusals);
  }
  offers.routes.insert(offers.routes.end(), added.begin(), added.end());
  std::erase_if(offers.refusals, is_served);
}

}  // namespace

std::string_view family_of(std::string_view route) { return route.substr(0, route.find_first_of("/+")); }

Offers routes_for(const Backend& backend, const Problem& problem) {
  const Problem simple = simplify(problem);
  Offers offers;
  if (simple.as<Chain>() != nullptr) {
    backend.offer_chained(simple, offers);
    offer_chain_apart(backend, simple, offers);
  } else {
    backend.offer(simple, offers);
  }
  // Where the device can't even run the Maps, its own refusals say why.
  if (!sources_of(simple).empty()) {
    try {
      add_sequences(backend, simple, offers);
      add_patches(backend, simple, offers);
      if (simple.as<Attention>() != nullptr) offer_attention_in_pieces(backend, simple, offers);
    } catch (const Unsupported& error) {
      offers.refuse("sequences", error.what());
    }
  }
  std::ranges::stable_sort(offers.routes, {}, &Route::predicted_seconds);
  return offers;
}

}  // namespace baton
