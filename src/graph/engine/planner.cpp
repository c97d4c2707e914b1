#include "graph/engine/planner.hpp"

#include "core/background.hpp"
#include "core/clock.hpp"
#include "core/heap.hpp"
#include "core/log.hpp"

namespace baton {
namespace {

// The caches' bounds, and about what their contents take on the host.
constexpr std::size_t most_variant_bytes = 64 << 20;
constexpr std::size_t most_plan_bytes = 16 << 20;
constexpr std::size_t bytes_per_step = 4 << 10;

std::size_t host_bytes_of(const GraphVariant& variant) { return (variant.program.steps.size() + 32) * bytes_per_step; }

}  // namespace

/// A variant, and what the planner has learnt about it.
struct Planner::Compiled {
  std::shared_ptr<const GraphVariant> variant;
  int64_t number = 0;
  bool has_decoded = false;
  std::shared_ptr<const Plan> latest_plan;  ///< It keeps the weights on the device.
};

/// A plan, and where its routes came from. It is immutable once an Entry has it.
struct Planner::RoutedPlan {
  std::shared_ptr<Bucket> bucket;
  bool is_borrowed = false;       ///< The bucket is a neighbour's, since the shape's own was not made yet.
  std::shared_ptr<Bucket> exact;  ///< Null until the shape is specialised.
  std::vector<const Selection*> sources;
  std::shared_ptr<const Plan> plan;

  Bucket& tuned_bucket() const { return exact ? *exact : *bucket; }

  /// An exact route is only predicted at first, so it waits until it has been measured.
  Bucket& bucket_of(std::size_t group) const {
    const bool is_measured = exact && exact->autotuners()[group] && exact->autotuners()[group]->is_finished();
    return is_measured ? *exact : *bucket;
  }

  bool has_provisional_route() const { return std::ranges::any_of(plan->selections(), &Selection::is_provisional); }

  bool has_changed_route() const {
    for (std::size_t group = 0; group < sources.size(); ++group) {
      if (sources[group] != nullptr && bucket_of(group).autotuners()[group]->has_changed(*sources[group])) return true;
    }
    return false;
  }
};

class Planner::Entry {
 public:
  std::shared_ptr<const RoutedPlan> routed() const {
    const std::scoped_lock lock{mutex_};
    return routed_;
  }

  void set_routed(RoutedPlan routed) {
    auto other = std::make_shared<const RoutedPlan>(std::move(routed));
    const std::scoped_lock lock{mutex_};
    routed_.swap(other);
  }

  std::shared_ptr<Compiled> compiled;
  std::vector<int64_t> variables;
  std::vector<int64_t> bound;  ///< Of its bucket, unless that is exact.
  SizeValues sizes;
  std::atomic<int64_t> runs{0};
  std::atomic<bool> is_updating{false};  ///< A background job is queued or running.
  std::atomic<bool> is_final{false};     ///< Nothing is left to tune or to replace.

 private:
  mutable Mutex mutex_;
  std::shared_ptr<const RoutedPlan> routed_;
};

Planner::Planner(std::shared_ptr<const RecordedGraph> graph, std::vector<int> order, const Device& device,
                 GraphOptions options, std::shared_ptr<WeightStore> weights)
    : graph_(std::move(graph)),
      order_(std::move(order)),
      options_(std::move(options)),
      weights_(weights ? std::move(weights) : std::make_shared<WeightStore>(device)),
      entries_(most_plan_bytes),
      buckets_(std::make_shared<BucketCache>(device, options_, weights_)) {}

std::shared_ptr<const Plan> Planner::plan_of(const Entry& entry) { return entry.routed()->plan; }

std::shared_ptr<const Plan> Planner::latest_plan() const {
  const std::scoped_lock lock{mutex_};
  const auto planned = std::ranges::find_if(compiled_, [](const auto& one) { return one->latest_plan != nullptr; });
  return planned == compiled_.end() ? nullptr : (*planned)->latest_plan;
}

void Planner::add_statistics(GraphStatistics& statistics) const {
  const std::scoped_lock lock{mutex_};
  statistics.compilations = compilations_;
  statistics.binds = binds_;
  statistics.mean_bind_microseconds = binds_ == 0 ? 0 : bind_seconds_ * 1e6 / static_cast<double>(binds_);
  if (!compiled_.empty()) statistics.passes = compiled_.front()->variant->pass_counts;
}

std::shared_ptr<Planner::Entry> Planner::entry_for(const InputLayouts& inputs, bool may_measure) {
  std::string key = inputs.key();
  if (std::shared_ptr<Entry> known = entries_.find(key)) return known;
  std::shared_ptr<Entry> entry = bind_new_shape(inputs, may_measure);
  // A decoder needs each length only once in a conversation, so few of its steps are worth keeping.
  constexpr std::size_t most_kept_steps = 8;
  const GraphVariant& variant = *entry->compiled->variant;
  const std::size_t bytes = std::max(host_bytes_of_a_plan(variant),
                                     variant.decoded_length(entry->sizes) ? most_plan_bytes / most_kept_steps : 0);
  return entries_.insert(std::move(key), std::move(entry), bytes);
}

std::shared_ptr<const Plan> Planner::plan_ahead(const GraphVariant& variant, const InputLayouts& inputs) {
  const InputSignature signature{graph_->inputs, inputs};
  if (signature.key() != variant.signature_key || !variant.env.evaluate(signature.variables())) return nullptr;
  return plan_of(*entry_for(inputs, false));
}

/// Tracing is deterministic, so two variants differ in the answer to some guard, and no shape has two.
std::pair<std::shared_ptr<Planner::Compiled>, SizeValues> Planner::compiled_for(const InputSignature& signature) {
  std::shared_ptr<const GraphVariant> fresh;
  std::list<std::shared_ptr<Compiled>> evicted;
  while (true) {
    std::unique_lock lock{mutex_};
    for (auto known = compiled_.begin(); known != compiled_.end(); ++known) {
      if ((*known)->variant->signature_key != signature.key()) continue;
      if (std::optional<SizeValues> sizes = (*known)->variant->env.evaluate(signature.variables())) {
        compiled_.splice(compiled_.begin(), compiled_, known);
        return {compiled_.front(), *std::move(sizes)};
      }
    }
    if (fresh) {
      compiled_.push_front(std::make_shared<Compiled>(Compiled{fresh, ++compilations_}));
      while (compiled_.size() > 2 && compiled_.size() * host_bytes_of(*fresh) > most_variant_bytes)
        evicted.splice(evicted.begin(), compiled_, std::prev(compiled_.end()));
      const std::shared_ptr<Compiled> added = compiled_.front();
      lock.unlock();
      // Its plans and buckets would keep an evicted variant alive.
      for (const std::shared_ptr<Compiled>& gone : evicted) {
        entries_.erase_if([&](const Entry& entry) { return entry.compiled == gone; });
        buckets_->forget(gone->variant);
      }
      return {added, fresh->env.evaluate(signature.variables()).value()};
    }
    lock.unlock();
    fresh = std::make_shared<GraphVariant>(*graph_, order_, signature, options_, device());
    log_to(options_.logger, LogLevel::debug, "compiled {} launches", fresh->launch_count);
  }
}

std::vector<int64_t> Planner::bound_of(const Entry& entry, const InputLayouts& inputs) const {
  // A cache passes the short lengths before their own kernels could be compiled, so they share the bucket of this one.
  constexpr int64_t least_decoded_length = 192;
  const GraphVariant& variant = *entry.compiled->variant;
  const int64_t length = variant.decoded_length(entry.sizes).value_or(least_decoded_length);
  const auto has_room = [&](const InPlaceOutput& one) {
    return !one.axis || entry.sizes(one.capacity) >= least_decoded_length;
  };
  if (length < least_decoded_length && std::ranges::all_of(variant.in_place, has_room)) {
    const InputLayouts longer = variant.steps_later(graph_->inputs, inputs, least_decoded_length - length);
    const InputSignature signature{graph_->inputs, longer};
    if (signature.key() == variant.signature_key && variant.env.evaluate(signature.variables()))
      return bucket_bound(variant.env, signature.variables());
  }
  return bucket_bound(variant.env, entry.variables);
}

std::shared_ptr<Planner::Entry> Planner::bind_new_shape(const InputLayouts& inputs, bool may_measure) {
  const double start = now_seconds();
  const InputSignature signature{graph_->inputs, inputs};
  auto entry = std::make_shared<Entry>();
  std::tie(entry->compiled, entry->sizes) = compiled_for(signature);
  entry->variables = signature.variables();
  Compiled& compiled = *entry->compiled;
  const GraphVariant& variant = *compiled.variant;
  variant.check_capacity(entry->sizes);

  const bool is_step = variant.decoded_length(entry->sizes).has_value();
  std::unique_lock lock{mutex_};
  const bool is_first_step = is_step && !std::exchange(compiled.has_decoded, true);
  const bool was_compiled = compiled.latest_plan != nullptr;
  const bool is_first_shape = compiled.number == 1 && !was_compiled;
  lock.unlock();
  // Many models only ever see one shape, so the first gets what was tuned for it. Under `off` that would make the bits
  // depend on which shape came first.
  const bool wants_exact =
      options_.tuning == Tuning::measure || (is_first_shape && options_.tuning == Tuning::automatic);
  const bool is_exact = !variant.has_free_sizes() || (wants_exact && !variant.appends());
  RoutedPlan routed;
  if (is_exact) {
    routed.bucket = buckets_->make(compiled.variant, entry->variables, {.is_exact = true, .is_first = !was_compiled});
    if (may_measure) {
      std::vector<std::shared_ptr<Autotuner>> of_steps;
      of_steps.reserve(variant.group_of_step.size());
      for (const int group : variant.group_of_step) of_steps.push_back(routed.bucket->autotuners()[group]);
      Autotuner::tune_now(of_steps, options_.progress, routed.bucket->in_place);
    }
  } else {
    entry->bound = bound_of(*entry, inputs);
    const std::vector<int64_t>& bound = entry->bound;
    // A decoder's step is sure to run hundreds of times, and at half speed on standbys. So the first one waits for its
    // kernels, and a longer cache borrows those until the background thread has compiled its own.
    const Bucket::Options options{.is_first = !was_compiled, .waits_for_best = is_step};
    routed.bucket = was_compiled && !is_first_step ? buckets_->find_or_borrow(compiled.variant, bound, options)
                                                   : buckets_->find_or_make(compiled.variant, bound, options);
    routed.is_borrowed = routed.bucket->is_exact() || routed.bucket->bound() != bound;
  }
  if (is_exact && !was_compiled) buckets_->lend(routed.bucket);

  make_plan(*entry, routed);
  // Compiling a deep model leaves tens of megabytes free, between the small blocks that the variant keeps.
  constexpr int least_deep_steps = 200;
  if (!was_compiled && variant.launch_count >= least_deep_steps) release_free_heap();
  const double seconds = now_seconds() - start;
  log_to(options_.logger, LogLevel::debug, "bound a new shape in {}, with an arena of {}", format_seconds(seconds),
         format_bytes(routed.plan->arena_bytes()));
  entry->set_routed(std::move(routed));
  if (was_compiled) {
    lock.lock();
    ++binds_;
    bind_seconds_ += seconds;
  }
  return entry;
}

/// Gives `routed` a plan with the current routes of its buckets.
void Planner::make_plan(Entry& entry, RoutedPlan& routed) {
  Compiled& compiled = *entry.compiled;
  std::unique_lock lock{mutex_};
  std::shared_ptr<const Plan> latest = compiled.latest_plan;
  lock.unlock();

  Selections selections(compiled.variant->groups.size());
  routed.sources.resize(selections.size());
  const auto select = [&](int group) {
    const Bucket& bucket = routed.bucket_of(group);
    const std::shared_ptr<Autotuner>& autotuner = bucket.autotuners()[group];
    routed.sources[group] = autotuner ? &autotuner->selection() : nullptr;
    selections[group] = bucket.select(group, entry.variables, entry.sizes);
  };
  for_each_group(*compiled.variant, device(), options_.threads, latest == nullptr, select);
  // A new plan would lose the old one's replays.
  const auto is_same_route = [](const auto& one, const auto& other) {
    return one->name == other->name && one->is_provisional == other->is_provisional;
  };
  if (routed.plan && std::ranges::equal(selections, routed.plan->selections(), is_same_route)) return;

  const bool is_general = !routed.exact && !routed.bucket->is_exact();
  const auto order = is_general ? routed.bucket->stacking_order() : nullptr;
  const Plan::Resources resources{*weights_, options_.memory_limit, latest.get(),
                                  order ? std::span{*order} : std::span<const int>{}};
  try {
    routed.plan = std::make_shared<Plan>(compiled.variant, entry.sizes, selections, resources);
  } catch (const OutOfMemory&) {
    evict(compiled.variant.get());
    routed.plan = std::make_shared<Plan>(compiled.variant, entry.sizes, std::move(selections), resources);
  }
  if (is_general && !order) routed.bucket->note_plan(*routed.plan);
  latest = routed.plan;
  lock.lock();
  compiled.latest_plan.swap(latest);
  lock.unlock();
}

void Planner::evict(const GraphVariant* keep) {
  entries_.erase_if([](const Entry& /*entry*/) { return true; });
  std::vector<std::shared_ptr<const Plan>> evicted;
  const std::scoped_lock lock{mutex_};
  for (const std::shared_ptr<Compiled>& compiled : compiled_) {
    if (compiled->variant.get() != keep) evicted.push_back(std::move(compiled->latest_plan));
  }
}

void Planner::update(Entry& entry, bool specialises) {
  RoutedPlan routed = *entry.routed();
  if (std::exchange(routed.is_borrowed, false))
    routed.bucket = buckets_->find_or_make(entry.compiled->variant, entry.bound);
  if (specialises && !routed.tuned_bucket().is_exact())
    routed.exact = buckets_->make(entry.compiled->variant, entry.variables, {.is_exact = true});
  make_plan(entry, routed);
  entry.set_routed(std::move(routed));
}

void Planner::update_in_background(const std::shared_ptr<Entry>& entry, bool specialises) {
  if (entry->is_updating.exchange(true)) return;
  const auto job = [weak_planner = weak_from_this(), weak_entry = std::weak_ptr{entry}, specialises] {
    const std::shared_ptr<Planner> planner = weak_planner.lock();
    const std::shared_ptr<Entry> alive = weak_entry.lock();
    if (!planner || !alive) return;
    try {
      planner->update(*alive, specialises);
    } catch (const std::exception&) {
      alive->is_final = true;  // The old plan still works.
      throw;
    }
    alive->is_updating = false;
  };
  if (!submit_background(job)) entry->is_updating = false;
}

void Planner::on_run(const std::shared_ptr<Entry>& entry, StreamState& stream) {
  if (entry->is_final.load(std::memory_order_relaxed)) return;
  const int64_t runs = ++entry->runs;
  const std::shared_ptr<const RoutedPlan> routed = entry->routed();
  const Bucket& bucket = routed->tuned_bucket();
  bool is_tuned = true;
  for (std::size_t group = 0; group < bucket.autotuners().size() && !routed->is_borrowed; ++group) {
    const std::shared_ptr<Autotuner>& autotuner = bucket.autotuners()[group];
    if (!autotuner || autotuner->is_finished()) continue;
    autotuner->on_use(stream, static_cast<int>(bucket.variant()->groups[group].steps.size()), bucket.in_place);
    is_tuned = false;
  }
  // Most shapes of varied traffic never come again, so nothing is spent on a first run.
  if (runs == 1 && !bucket.is_exact()) return;

  const bool can_specialise =
      !bucket.is_exact() && options_.tuning == Tuning::automatic && !bucket.variant()->appends();
  const bool specialises = can_specialise && runs >= runs_before_specialising;
  const bool is_provisional = routed->has_provisional_route();
  // While the background thread is busy, the better route is probably still being compiled.
  if (specialises || routed->is_borrowed || routed->has_changed_route() || (is_provisional && is_background_idle())) {
    update_in_background(entry, specialises);
  } else if (is_tuned && !can_specialise && !is_provisional) {
    entry->is_final = true;
  }
}

bool Planner::replace_broken_routes(Entry& entry) {
  const std::shared_ptr<const RoutedPlan> routed = entry.routed();
  const GraphVariant& variant = *entry.compiled->variant;
  try {
    for (std::size_t group = 0; group < variant.groups.size(); ++group) {
      const std::shared_ptr<Autotuner>& autotuner = routed->bucket_of(group).autotuners()[group];
      if (!autotuner) continue;
      autotuner->drop_if_broken(variant.problem_at(variant.groups[group].steps.front(), entry.sizes),
                                *routed->plan->selections()[group]);
    }
    update(entry, false);
    return plan_of(entry) != routed->plan;
  } catch (const Error& error) {
    log_to(options_.logger, LogLevel::warning, "no other plan can be made: {}", error.what());
    return false;
  }
}

std::vector<Explanation> Planner::explain(Entry& entry) {
  update(entry, options_.tuning != Tuning::off && !entry.compiled->variant->appends());
  const std::shared_ptr<const RoutedPlan> before = entry.routed();
  // Candidates are listed for the shape itself, also where a bucket chose its routes.
  const std::shared_ptr<Bucket> exact =
      before->exact                ? before->exact
      : before->bucket->is_exact() ? before->bucket
                                   : buckets_->make(entry.compiled->variant, entry.variables, {.is_exact = true});
  std::vector<Explanation> explanations;
  for (const auto& autotuner : exact->autotuners())
    explanations.push_back(autotuner ? autotuner->explain() : Explanation{});
  update(entry, false);  // Under `measure`, explaining may have measured.
  const std::shared_ptr<const Plan> plan = plan_of(entry);
  for (std::size_t group = 0; group < explanations.size(); ++group)
    explanations[group].chosen = plan->selections()[group]->name;
  return explanations;
}

}  // namespace baton
