// Two steps become one Chain, where the back end has a route that fuses them. The chain's routes still include running
// the two separately, so the fusion is only used where it is faster.
#include <algorithm>

#include "graph/ir/commands.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/chain.hpp"
#include "problem/simplify.hpp"

namespace baton {
namespace {

/// A step with its own route or tuning mode is not chained, since a chain has only one of each.
bool may_be_chained(const Usage& usage, const Step& step) {
  return does_work(step) && usage.is_movable(step) && step.policy.empty() && !step.tuning;
}

std::optional<Step> joined(const Program& program, const Usage& usage, int reader, int slot) {
  const Step& follower = program.steps[reader];
  const Ref& link = follower.inputs[slot];
  const Step& leader = program.steps[usage.writer(link)];
  const std::vector<int>& readers = usage.readers(link);
  if (!may_be_chained(usage, leader) || link != leader.outputs.front() || readers.front() != reader ||
      std::ranges::count(readers, reader) > 1) {
    return std::nullopt;
  }
  const bool keeps_link = readers.size() > 1 || !program.is_temporary(link);
  std::optional<SymProblem> chain =
      chained(leader.problem, follower.problem, slot, static_cast<int>(leader.scalars.size()), keeps_link);
  if (!chain) return std::nullopt;

  Step both = leader;
  if (!leader.is_product()) both.name = follower.name;
  both.problem = std::move(*chain);
  both.inputs.insert(both.inputs.end(), follower.inputs.begin(), follower.inputs.end());
  both.scalars.insert(both.scalars.end(), follower.scalars.begin(), follower.scalars.end());
  absorb_consumer(both, follower);
  if (keeps_link) both.outputs.push_back(link);
  return both.fits_limits() ? std::optional{both} : std::nullopt;
}

/// Sizes near `size` at which the guards hold. One size may be the sum of others, as a mask's length is that of the
/// past and the new tokens, and then they can't all be equal.
std::optional<SizeValues> sizes_near(const ShapeEnv& env, int64_t size) {
  for (const int64_t slope : {0, 1, -1}) {
    std::vector<int64_t> variables(env.variable_count());
    const int64_t first = size + (slope < 0 ? std::ssize(variables) : 0);
    for (int i = 0; i < std::ssize(variables); ++i) variables[i] = first + (slope * i);
    if (auto sizes = env.evaluate(env.with_derived_variables(variables).value_or(variables))) return sizes;
  }
  return std::nullopt;
}

/// Free axes are tried at a few sizes. A chain can always run as its two problems, so a wrong guess costs little.
bool has_route(const Backend& backend, const SymProblem& chain, const ShapeEnv& env) {
  for (const int64_t size : {8, 32, 224}) {
    const std::optional<SizeValues> sizes = sizes_near(env, size);
    if (!sizes) continue;
    Offers offers;
    backend.offer_chained(evaluate(chain, *sizes), offers);
    if (!offers.routes.empty() || env.variable_count() == 0) return !offers.routes.empty();
  }
  return false;
}

int make_chains(Program& program, int depth, const Backend& backend, const ShapeEnv& env,
                const std::function<bool(const Step& leader, const Step& follower)>& is_pair) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    Step& follower = program.steps[i];
    for (int slot = 0; slot < std::ssize(follower.inputs); ++slot) {
      const int writer = usage.writer(follower.inputs[slot]);
      if (writer < 0 || !is_pair(program.steps[writer], follower) || !may_be_chained(usage, follower)) continue;
      if ((FusionCost{program.steps[writer]} + FusionCost{follower}).exceeds(depth)) continue;
      std::optional<Step> chain = joined(program, usage, i, slot);
      if (!chain || !has_route(backend, chain->problem, env)) continue;
      follower = std::move(*chain);
      is_absorbed[writer] = true;
      break;
    }
  }
  return program.erase_steps(is_absorbed);
}

}  // namespace

int chain_followers(Program& program, int depth, const Backend& backend, const ShapeEnv& env) {
  return make_chains(program, depth, backend, env, [](const Step& leader, const Step& follower) {
    return leader.is_product() && (follower.is<Reduce>() || follower.is<SymPool>());
  });
}

int chain_prologues(Program& program, int depth, const Backend& backend, const ShapeEnv& env, bool is_decoder) {
  // The host launches no kernels, so it only gains where the steps are tiny.
  const bool is_host = backend.description().is_host;
  if (is_host && !is_decoder) return 0;
  return make_chains(program, depth, backend, env, [&](const Step& leader, const Step& follower) {
    if (!follower.is<SymMatmul>()) return leader.is<Map>() && follower.is<SymAttention>();
    return !is_host && (leader.is<Reduce>() || leader.is<Map>()) &&
           (is_decoder || !plain_input(follower.problem.as<SymMatmul>()->b));
  });
}

bool takes_prologue(const SymProblem& product, const Backend& backend, const ShapeEnv& env) {
  const std::optional<int> slot = plain_input(product.as<SymMatmul>()->a);
  if (!slot) return false;
  const SymOperand a = simplify(product).inputs[*slot];
  if (a.rank() != 2) return false;
  const std::optional<SymProblem> chain =
      chained<SymInt>({Map{}, a.shape, {a}, {{Expr::read(0, a.dtype), a}}}, product, *slot, 0, false);
  return chain && has_route(backend, *chain, env);
}

}  // namespace baton
