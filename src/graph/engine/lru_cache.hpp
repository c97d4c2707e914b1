// A map from text to shared values that is bounded in bytes. The least recently used go first.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/mutex.hpp"

namespace baton {

/// Any thread may call any function. Values are destroyed outside the lock, since that may wait for a device.
template <class Value>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Null if it has none.
  std::shared_ptr<Value> find(std::string_view key) {
    const std::scoped_lock lock{mutex_};
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  /// Returns `value`, or the one that another thread has put there first. The newest entry stays whatever its size.
  std::shared_ptr<Value> insert(std::string key, std::shared_ptr<Value> value, std::size_t bytes) {
    Entries added{{std::move(key), std::move(value), bytes}};
    Entries evicted;
    const std::scoped_lock lock{mutex_};
    const auto [place, is_new] = places_.try_emplace(added.front().key, added.begin());
    if (!is_new) return place->second->value;
    entries_.splice(entries_.begin(), added);
    bytes_ += bytes;
    while (bytes_ > capacity_bytes_ && entries_.size() > 1) {
      bytes_ -= entries_.back().bytes;
      places_.erase(entries_.back().key);
      evicted.splice(evicted.begin(), entries_, std::prev(entries_.end()));
    }
    return entries_.front().value;
  }

  void clear() {
    Entries evicted;
    const std::scoped_lock lock{mutex_};
    places_.clear();
    evicted.swap(entries_);
    bytes_ = 0;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Value> value;
    std::size_t bytes;
  };
  using Entries = std::list<Entry>;

  std::size_t capacity_bytes_;
  Mutex mutex_;
  Entries entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, typename Entries::iterator> places_;
  std::size_t bytes_ = 0;
};

}  // namespace baton
