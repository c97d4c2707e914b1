#include "graph/engine/bucket.hpp"

#include <bit>
#include <set>

#include "core/parallel.hpp"
#include "core/threads/thread_pool.hpp"

namespace baton {

int64_t rounded_to_bucket(int64_t size) {
  if (size <= 2 || size > limits::elements) return size;
  return round_up(size, static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)) / 2));
}

std::vector<int64_t> bucket_bound(const ShapeEnv& env, const std::vector<int64_t>& variables) {
  std::vector<int64_t> bound = variables;
  std::ranges::transform(variables, bound.begin(), rounded_to_bucket);
  if (bound == variables || env.evaluate(bound)) return bound;
  // A size that is the sum of others, as a mask's length is that of the past and the new tokens, follows them.
  if (const auto derived = env.with_derived_variables(bound); derived && env.evaluate(*derived)) return *derived;

  // Equal sizes are rounded together, since a guard may say that they are equal.
  bound = variables;
  for (const int64_t size : std::set(variables.begin(), variables.end())) {
    std::vector<int64_t> wider = bound;
    std::ranges::replace(wider, size, rounded_to_bucket(size));
    if (env.evaluate(wider)) bound = std::move(wider);
  }
  return bound;
}

void for_each_group(const GraphVariant& variant, const Device& device, std::optional<int> most_threads, bool is_first,
                    const std::function<void(int)>& job) {
  const int count = static_cast<int>(variant.groups.size());
  if (is_first && !Internal::state(device).is_host()) return run_in_parallel(count, job);
  // A fork waits for a background job but stops the pool's workers at their next lock, so such a job must not need
  // them.
  ThreadBudget budget = is_in_critical_section() ? ThreadBudget{} : helper_budget();
  budget.size = std::min(budget.size, most_threads.value_or(max_threads));
  parallel_for(budget, count, [&](int64_t group) { job(static_cast<int>(group)); });
}

Bucket::Bucket(std::shared_ptr<const GraphVariant> variant, std::vector<int64_t> bound, Options options, Router& router)
    : variant_(std::move(variant)),
      bound_(std::move(bound)),
      sizes_(variant_->env.evaluate(bound_).value()),
      is_exact_(options.is_exact),
      autotuners_(variant_->groups.size()),
      latest_binds_(variant_->groups.size()) {
  const bool is_host = Internal::state(router.device()).is_host();
  tunes_in_place_ = !is_host && variant_->launch_count > 1 && !variant_->effects.any();
  const auto choose = [&](int number) {
    const LaunchGroup& group = variant_->groups[number];
    if (group.command) return;
    Preference preference = group.preference;
    // A graph's first answer waits for the kernels that serve all of its sizes, and for no others.
    preference.waits_for_best = options.waits_for_best || (options.is_first && group.is_fixed());
    if (options.is_first && !group.is_fixed() && preference.tuning == Tuning::automatic)
      preference.standbys = group.keeps_alignment ? Standbys::best : Standbys::all;
    preference.serves_other_sizes = !is_exact_ && !group.is_fixed();
    if (tunes_in_place_) preference.context = variant_->structure;
    autotuners_[number] = router.autotuner_for(variant_->problem_at(group.steps.front(), sizes_), preference);
  };
  for_each_group(*variant_, router.device(), options.threads,
                 options.is_first || (options.waits_for_best && !is_in_critical_section()), choose);
}

std::shared_ptr<const Selection> Bucket::select(int group, const std::vector<int64_t>& variables,
                                                const SizeValues& sizes) const {
  const LaunchGroup& launches = variant_->groups[group];
  if (launches.command) return launches.command;
  if (launches.is_fixed() || variables == bound_) return autotuners_[group]->current();
  LatestBind bind{.route = &autotuners_[group]->selection()};
  std::ranges::transform(launches.free_sizes, std::back_inserter(bind.sizes), std::cref(sizes));
  std::unique_lock lock{mutex_};
  LatestBind& latest = latest_binds_[group];
  if (latest.route == bind.route && latest.sizes == bind.sizes && !latest.bound->is_provisional) return latest.bound;
  lock.unlock();
  bind.bound = autotuners_[group]->bind(variant_->problem_at(launches.steps.front(), sizes));
  lock.lock();
  std::swap(latest, bind);
  return latest.bound;
}

std::shared_ptr<const std::vector<int>> Bucket::stacking_order() const {
  const std::scoped_lock lock{mutex_};
  return stacking_order_;
}

void Bucket::note_plan(const Plan& plan) {
  auto order = std::make_shared<const std::vector<int>>(baton::stacking_order(plan.arena_contents()));
  const std::scoped_lock lock{mutex_};
  if (!stacking_order_) stacking_order_ = std::move(order);
}

}  // namespace baton
