// A thread-safe cache from text to shared values, with approximate LRU eviction.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "core/hash.hpp"
#include "core/mutex.hpp"

namespace baton {

/// Entries live in two generations. A hit moves an entry to the young generation. When the young generation is full,
/// the old one is evicted and the young one becomes the old. One mutex guards both.
template <class Value>
class BoundedCache {
 public:
  explicit BoundedCache(std::size_t generation_size) : generation_size_(generation_size) {}

  /// `make` runs without the lock, so it may be slow. If two threads make one value, the first to finish wins.
  template <class Make>
  std::shared_ptr<Value> get(std::string_view key, const Make& make) {
    std::unique_lock lock{mutex_};
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    const auto aged = old_.find(key);
    std::shared_ptr<Value> value = aged == old_.end() ? nullptr : std::move(old_.extract(aged).mapped());
    lock.unlock();
    if (!value) value = make();

    // The evicted entries are destroyed after the lock is released.
    Map forgotten;
    const std::scoped_lock again{mutex_};
    if (young_.size() >= generation_size_) forgotten = std::exchange(old_, std::exchange(young_, {}));
    return young_.try_emplace(std::string{key}, value).first->second;
  }

  std::size_t size() {
    const std::scoped_lock lock{mutex_};
    return young_.size() + old_.size();
  }

 private:
  struct Hash {
    using is_transparent = void;
    std::size_t operator()(std::string_view key) const { return hash64(key); }
  };
  using Map = std::unordered_map<std::string, std::shared_ptr<Value>, Hash, std::equal_to<>>;

  std::size_t generation_size_;
  Mutex mutex_;
  Map young_;
  Map old_;
};

}  // namespace baton
