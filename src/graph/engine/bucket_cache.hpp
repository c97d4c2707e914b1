// BucketCache: makes and keeps the buckets of a graph's variants.
//
// Listing a GPU's routes and reading the store take several times as long as a run. So under `automatic` the first
// shape of a bucket borrows the routes of the nearest one, and the background thread makes its own.
#pragma once

#include <set>

#include "graph/engine/bucket.hpp"
#include "graph/engine/lru_cache.hpp"

namespace baton {

/// Any thread may call any function. Make it with std::make_shared.
class BucketCache : public std::enable_shared_from_this<BucketCache> {
 public:
  using Variant = std::shared_ptr<const GraphVariant>;

  BucketCache(const Device& device, GraphOptions options, std::shared_ptr<WeightStore> weights);

  const Device& device() const { return device_; }

  /// A bucket that only its caller keeps.
  std::shared_ptr<Bucket> make(const Variant& variant, std::vector<int64_t> bound, Bucket::Options options);
  std::shared_ptr<Bucket> find_or_make(const Variant& variant, const std::vector<int64_t>& bound,
                                       Bucket::Options options = {});
  /// As `find_or_make`, but it may give a bucket with another bound.
  std::shared_ptr<Bucket> find_or_borrow(const Variant& variant, const std::vector<int64_t>& bound,
                                         Bucket::Options options);
  /// Lets other shapes borrow `bucket` for as long as it lives.
  void lend(const std::shared_ptr<Bucket>& bucket);
  /// Lets go of the buckets of `variant`, which would keep it alive.
  void forget(const Variant& variant);

 private:
  void make_in_background(const Variant& variant, const std::vector<int64_t>& bound, Bucket::Options options);
  std::shared_ptr<Bucket> nearest(const Variant& variant, const std::vector<int64_t>& bound) const;
  TimedWork run_with(const Bucket& bucket, const Autotuner& tuned, const std::shared_ptr<const Selection>& candidate);

  Device device_;
  GraphOptions options_;
  Router router_;
  std::shared_ptr<WeightStore> weights_;
  LruCache<Bucket> buckets_;

  mutable Mutex mutex_;  ///< Guards the rest.
  std::vector<std::weak_ptr<Bucket>> lent_;
  std::set<std::string> queued_keys_;  ///< Of the buckets that the background thread is to make.
};

}  // namespace baton
