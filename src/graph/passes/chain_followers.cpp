// A product and the norm or pool that reads it become one step, where the back end has a route that fuses them. The
// chain's routes still include running the two separately, so the fusion is only used where it is faster.
#include <algorithm>

#include "graph/ir/commands.hpp"
#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "problem/chain.hpp"

namespace baton {
namespace {

/// A step with its own route or tuning mode is not chained, since a chain has only one of each.
bool may_be_chained(const Usage& usage, const Step& step) {
  return does_work(step) && usage.is_movable(step) && step.policy.empty() && !step.tuning;
}

std::optional<Step> joined(const Program& program, const Usage& usage, int reader, int slot) {
  const Step& follower = program.steps[reader];
  const Ref& link = follower.inputs[slot];
  const Step& product = program.steps[usage.writer(link)];
  const std::vector<int>& readers = usage.readers(link);
  if (!product.is_product() || !may_be_chained(usage, product) || link != product.outputs.front() ||
      readers.front() != reader || std::ranges::count(readers, reader) > 1) {
    return std::nullopt;
  }
  const bool keeps_link = readers.size() > 1 || !program.is_temporary(link);
  std::optional<SymProblem> chain =
      chained(product.problem, follower.problem, slot, static_cast<int>(product.scalars.size()), keeps_link);
  if (!chain) return std::nullopt;

  Step both = product;
  both.problem = std::move(*chain);
  both.inputs.insert(both.inputs.end(), follower.inputs.begin(), follower.inputs.end());
  both.scalars.insert(both.scalars.end(), follower.scalars.begin(), follower.scalars.end());
  absorb_consumer(both, follower);
  if (keeps_link) both.outputs.push_back(link);
  return both.fits_limits() ? std::optional{both} : std::nullopt;
}

/// Free axes are tried at a few sizes. A chain can always run as its two problems, so a wrong guess costs little.
bool has_route(const Backend& backend, const Step& chain, const ShapeEnv& env) {
  for (const int64_t size : {8, 32, 224}) {
    const std::optional<SizeValues> sizes = env.evaluate(std::vector<int64_t>(env.variable_count(), size));
    if (!sizes) continue;
    Offers offers;
    backend.offer_chained(evaluate(chain.problem, *sizes), offers);
    if (!offers.routes.empty() || env.variable_count() == 0) return !offers.routes.empty();
  }
  return false;
}

}  // namespace

int chain_followers(Program& program, int depth, const Backend& backend, const ShapeEnv& env) {
  const Usage usage{program};
  std::vector<bool> is_absorbed(program.steps.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    Step& follower = program.steps[i];
    const bool may_follow = follower.is<Reduce>() || follower.is<SymPool>();
    if (!may_follow || !may_be_chained(usage, follower)) continue;
    for (int slot = 0; slot < std::ssize(follower.inputs); ++slot) {
      const int writer = usage.writer(follower.inputs[slot]);
      if (writer < 0 || (FusionCost{program.steps[writer]} + FusionCost{follower}).exceeds(depth)) continue;
      std::optional<Step> chain = joined(program, usage, i, slot);
      if (!chain || !has_route(backend, *chain, env)) continue;
      follower = std::move(*chain);
      is_absorbed[writer] = true;
      break;
    }
  }
  return program.erase_steps(is_absorbed);
}

}  // namespace baton
