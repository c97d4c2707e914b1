#include "graph/engine/bucket_cache.hpp"

#include <cmath>

#include "core/background.hpp"
#include "graph/engine/scratch_run.hpp"
#include "runtime/thread_limit.hpp"

namespace baton {
namespace {

constexpr std::size_t most_bucket_bytes = 16 << 20;

/// A bucket keeps its variant alive, so no other variant has that address while the key is in the cache.
std::string bucket_key(const BucketCache::Variant& variant, const std::vector<int64_t>& bound) {
  const auto address = reinterpret_cast<std::uintptr_t>(variant.get());
  std::string key{reinterpret_cast<const char*>(&address), sizeof address};
  return key.append(reinterpret_cast<const char*>(bound.data()), bound.size() * sizeof(int64_t));
}

double distance_between(const std::vector<int64_t>& left, const std::vector<int64_t>& right) {
  const auto scale = [](int64_t size) { return std::log1p(std::abs(static_cast<double>(size))); };
  double distance = 0;
  for (std::size_t i = 0; i < left.size(); ++i) distance += std::abs(scale(left[i]) - scale(right[i]));
  return distance;
}

}  // namespace

BucketCache::BucketCache(const Device& device, GraphOptions options, std::shared_ptr<WeightStore> weights)
    : device_(device),
      options_(std::move(options)),
      router_(with_thread_limit(device, options_.threads), options_.logger, nullptr, false),
      weights_(std::move(weights)),
      buckets_(most_bucket_bytes) {}

std::shared_ptr<Bucket> BucketCache::make(const Variant& variant, std::vector<int64_t> bound, Bucket::Options options) {
  options.threads = options_.threads;
  auto bucket = std::make_shared<Bucket>(variant, std::move(bound), options, router_);
  // Timing in place needs an arena of its own, for which a memory limit leaves no room.
  if (!bucket->tunes_in_place() || options_.memory_limit) return bucket;
  for (const int group : variant->group_of_step) {
    if (const auto& autotuner = bucket->autotuners()[group])
      bucket->in_place.run_seconds += autotuner->selection().seconds;
  }
  bucket->in_place.record = [weak_self = weak_from_this(), weak_bucket = std::weak_ptr{bucket}](
                                const Autotuner& tuned, const std::shared_ptr<const Selection>& candidate) {
    const std::shared_ptr<BucketCache> self = weak_self.lock();
    const std::shared_ptr<Bucket> alive = weak_bucket.lock();
    return self && alive ? self->run_with(*alive, tuned, candidate) : TimedWork{};
  };
  return bucket;
}

/// A run at the bucket's bound, in which `tuned` takes `candidate` and the other problems their current routes.
TimedWork BucketCache::run_with(const Bucket& bucket, const Autotuner& tuned,
                                const std::shared_ptr<const Selection>& candidate) {
  Selections selections;
  for (int group = 0; group < std::ssize(bucket.autotuners()); ++group) {
    const bool is_tuned = bucket.autotuners()[group].get() == &tuned;
    selections.push_back(is_tuned ? candidate : bucket.select(group, bucket.bound(), bucket.sizes()));
  }
  const Plan::Resources resources{*weights_, options_.memory_limit};
  return scratch_run(std::make_shared<Plan>(bucket.variant(), bucket.sizes(), std::move(selections), resources),
                     options_, device());
}

std::shared_ptr<Bucket> BucketCache::find_or_make(const Variant& variant, const std::vector<int64_t>& bound,
                                                  Bucket::Options options) {
  std::string key = bucket_key(variant, bound);
  if (std::shared_ptr<Bucket> known = buckets_.find(key)) return known;
  auto bucket = buckets_.insert(std::move(key), make(variant, bound, options), host_bytes_of_a_plan(*variant));
  lend(bucket);
  return bucket;
}

std::shared_ptr<Bucket> BucketCache::find_or_borrow(const Variant& variant, const std::vector<int64_t>& bound,
                                                    Bucket::Options options) {
  if (options_.tuning != Tuning::automatic || Internal::state(device()).is_host()) return find_or_make(variant, bound);
  if (std::shared_ptr<Bucket> known = buckets_.find(bucket_key(variant, bound))) return known;
  std::shared_ptr<Bucket> neighbour = nearest(variant, bound);
  if (!neighbour) return find_or_make(variant, bound);
  make_in_background(variant, bound, options);
  return neighbour;
}

void BucketCache::make_in_background(const Variant& variant, const std::vector<int64_t>& bound,
                                     Bucket::Options options) {
  const std::string key = bucket_key(variant, bound);
  if (const std::scoped_lock lock{mutex_}; !queued_keys_.insert(key).second) return;
  submit_background([weak_self = weak_from_this(), weak_variant = std::weak_ptr{variant}, key, bound, options] {
    const std::shared_ptr<BucketCache> self = weak_self.lock();
    if (!self) return;
    if (const Variant alive = weak_variant.lock()) self->find_or_make(alive, bound, options);
    const std::scoped_lock lock{self->mutex_};
    self->queued_keys_.erase(key);
  });
}

std::shared_ptr<Bucket> BucketCache::nearest(const Variant& variant, const std::vector<int64_t>& bound) const {
  std::unique_lock lock{mutex_};
  const std::vector<std::weak_ptr<Bucket>> others = lent_;
  lock.unlock();
  std::shared_ptr<Bucket> best;
  for (const std::weak_ptr<Bucket>& weak : others) {
    std::shared_ptr<Bucket> other = weak.lock();
    if (!other || other->variant() != variant) continue;
    if (!best || distance_between(other->bound(), bound) < distance_between(best->bound(), bound))
      best = std::move(other);
  }
  return best;
}

void BucketCache::lend(const std::shared_ptr<Bucket>& bucket) {
  const std::scoped_lock lock{mutex_};
  std::erase_if(lent_, std::mem_fn(&std::weak_ptr<Bucket>::expired));
  lent_.push_back(bucket);
}

void BucketCache::forget(const Variant& variant) {
  buckets_.erase_if([&](const Bucket& bucket) { return bucket.variant() == variant; });
}

}  // namespace baton
