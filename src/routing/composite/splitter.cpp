#include "routing/composite/splitter.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "problem/chain.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"
#include "routing/composite/patches.hpp"
#include "routing/composite/staging.hpp"
#include "runtime/internal.hpp"

namespace baton {
namespace {

/// A cost model can divide by zero on an odd shape. Such a route is ranked last, but close enough to get a trial.
void repair_predictions(const Backend& backend, const Problem& problem, std::vector<Route>& routes) {
  const auto is_usable = [](double seconds) { return std::isfinite(seconds) && seconds >= 0; };
  double slowest = 0;
  for (Route& route : routes) {
    if (is_usable(route.predicted_seconds)) slowest = std::max(slowest, route.predicted_seconds);
    if (!is_usable(route.queueing_seconds)) route.queueing_seconds = 0;
    if (!is_usable(route.least_seconds)) route.least_seconds = 0;
  }
  for (Route& route : routes) {
    if (is_usable(route.predicted_seconds)) continue;
    route.predicted_seconds = 2 * std::max(slowest, floor_seconds(problem, backend.description().performance));
  }
}

bool is_shared_constant(const Problem& problem, const Source& source) {
  const std::vector<int> inputs = inputs_used_by({&source.value, 1});
  return inputs.size() == 1 && problem.inputs[inputs.front()].shared_by_shapes && !contains(source.value, Op::scalar) &&
         element_count(source.shape) > 0;
}

/// Gives the chain the sources of `core`, which was its `core_of`. A link stays as it is.
void take_sources(Chain& chain, Problem& core) {
  const auto take = [&]<class Core>(Core& part) { part = std::get<Core>(core.kind); };
  if (!chain.has_prologue()) return std::visit(take, chain.leader);
  sources_of(core).front()->value = Expr::result(Chain::link_slot, chain.link.operand.dtype);
  std::visit(take, chain.follower);
}

}  // namespace

Offers backend_offers(const Backend& backend, const Problem& problem, RouteQuery query) {
  Offers offers{.wanted = query.name, .is_general_only = query.is_general_only};
  problem.as<Chain>() != nullptr ? backend.offer_chained(problem, offers) : backend.offer(problem, offers);
  if (!query.name.empty()) std::erase_if(offers.routes, [&](const Route& route) { return route.name != query.name; });
  repair_predictions(backend, problem, offers.routes);
  return offers;
}

bool Splitter::stage_shared_constants() {
  Problem& problem = core_.problem;
  auto* chain = std::get_if<Chain>(&problem.kind);
  Problem half = chain != nullptr ? core_of(problem) : Problem{};
  Problem& owner = chain != nullptr ? half : problem;
  bool has_staged = false;
  for (Source* source : sources_of(owner)) {
    if (!is_shared_constant(owner, *source) || is_contiguous_and_aligned(owner, *source)) continue;
    // A host's routes pack a constant from any strides, so staging it would only copy it twice.
    if (backend_.description().is_host && plain_input(*source)) continue;
    stage_source(*source, owner);
    has_staged = true;
  }
  if (!has_staged) return false;
  if (chain != nullptr) take_sources(*chain, half);
  core_.compact();
  return true;
}

bool Splitter::stage_sources() {
  bool has_staged = false;
  for (Source* source : sources_of(core_.problem)) {
    if (is_contiguous_and_aligned(core_.problem, *source) || is_shared_constant(core_.problem, *source)) continue;
    // A host's convolutions and pools stage a plain image as each of them needs it.
    const bool is_windowed = core_.problem.as<Conv>() != nullptr || core_.problem.as<Pool>() != nullptr;
    if (backend_.description().is_host && is_windowed && plain_input(*source)) continue;
    stage_source(*source, core_.problem);
    has_staged = true;
  }
  core_.compact();
  return has_staged;
}

bool Splitter::gather_patches() {
  const std::optional<std::array<Patches, 2>> patches = patches_of(core_.problem);
  if (!patches) return false;
  const std::vector<Source*> sources = sources_of(core_.problem);
  for (int i = 0; i < 2; ++i) {
    const auto& [inputs, gathered, shape] = (*patches)[i];
    *sources[i] = {stage(sources[i]->value, inputs, gathered, row_major(shape)), shape};
  }
  std::get<Conv>(core_.problem.kind).window = {};
  core_.compact();
  return true;
}

bool Splitter::split_epilogue() {
  Problem& problem = core_.problem;
  const Operand& output = problem.outputs.front().operand;
  if (has_plain_output(problem) && is_contiguous_and_aligned(problem, output) && output.dtype == result_type(problem))
    return false;

  const Operand result = staged_result(problem);
  const Location temporary = reserve(result);
  Subproblem epilogue = core_;
  epilogue.problem.kind = Map{};
  rewrite_values(epilogue.problem, result_as(epilogue.add(result, temporary)));
  epilogue.compact();
  append(epilogue);

  problem.outputs = {{Expr::result(0, result.dtype), result}};
  core_.outputs = {temporary};
  core_.compact();
  return true;
}

Route Splitter::wrap(const Route& core) const {
  std::vector<SequenceStep> steps;
  const auto add = [&](const MapStep& map) {
    steps.push_back(map.general);
    if (core.standby && map.standby) steps.back().route = *map.standby;
  };
  std::ranges::for_each(before_, add);
  steps.push_back(core_.run_by(core));
  std::ranges::for_each(after_, add);
  return in_sequence(core, std::move(steps), temporaries_);
}

void Splitter::stage_source(Source& source, const Problem& owner) {
  const Operand staged = staged_source(owner, source);
  source.value = stage(source.value, core_.problem.inputs, staged, broadcast_to(staged, source.shape).value());
}

Expr Splitter::stage(const Expr& value, const std::vector<Operand>& inputs, Operand staged, const Layout& view) {
  Subproblem copy{{Map{}, staged.shape, inputs, {{value, staged}}}, core_.inputs};
  copy.compact();
  if (!contains(value, Op::load)) {
    for (Operand& input : copy.problem.inputs) input.shape = staged.shape;
  }

  const bool is_empty = element_count(staged.shape) == 0;
  staged.constant =
      !is_empty && copy.inputs.size() == 1 && copy.problem.inputs.front().constant && scalar_count(copy.problem) == 0;
  staged.shared_by_shapes = staged.constant && copy.problem.inputs.front().shared_by_shapes;
  const Location location = staged.constant ? copy.inputs.front() : reserve(staged);
  copy.outputs = {location};
  // The copy's key names a packed format. Simplifying it hides the core's number of batch axes, which can change with
  // the batch size.
  copy.problem = simplify(std::move(copy.problem));
  if (!is_empty) before_.push_back(step_for(copy));
  if (staged.constant) {
    before_.back().general.packed_format = key_of(copy.problem);
    before_.back().general.packed_bytes = bytes_of(staged, staged.dtype);
  }
  return core_.add(viewed(staged, view), location);
}

void Splitter::stage_output(const Operand& staged) {
  Operand& output = core_.problem.outputs.front().operand;
  const Location place = reserve(staged);
  append({{Map{}, staged.shape, {staged}, {{Expr::read(0, staged.dtype), output}}}, {place}, core_.outputs});
  output = staged;
  core_.outputs = {place};
}

Splitter::MapStep Splitter::step_for(const Subproblem& map) const {
  Offers offers = backend_offers(backend_, simplify(map.problem), {.is_general_only = true});
  std::erase_if(offers.routes, [](const Route& route) { return route.specialised || route.vendor; });
  if (offers.routes.empty()) {
    fail<Unsupported>("{}: {}", backend_.description().id, offers.refusals.empty() ? "" : offers.refusals[0].reason);
  }
  const auto standby = std::ranges::find_if(offers.routes, &Route::standby);
  return {map.run_by(*std::ranges::min_element(offers.routes, {}, &Route::predicted_seconds)),
          standby == offers.routes.end() ? std::nullopt : std::optional{*standby}};
}

}  // namespace baton
