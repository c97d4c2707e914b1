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

  /// Removes the entries whose values `is_unwanted` accepts.
  void erase_if(const auto& is_unwanted) {
    Entries evicted;
    const std::scoped_lock lock{mutex_};
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (!is_unwanted(*entry->value)) continue;
      bytes_ -= entry->bytes;
      places_.erase(entry->key);
      evicted.splice(evicted.begin(), entries_, entry);
    }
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
