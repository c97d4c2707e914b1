// Values that are made at first use. They replace function-local statics and std::call_once, whose hidden locks stay
// locked in a child that is forked while another thread is making the value.
#pragma once

#include <optional>

#include "core/mutex.hpp"

namespace baton {

/// The first thread to call `get` makes the value under the mutex, and others wait. If `make` throws, the next call
/// tries again.
template <class T>
class Lazy {
 public:
  template <class Make>
  T& get(const Make& make) {
    if (!is_made_.load(std::memory_order_acquire)) {
      const std::scoped_lock lock{mutex_};
      if (!value_) value_.emplace(make());
      is_made_.store(true, std::memory_order_release);
    }
    return *value_;
  }

 private:
  std::atomic<bool> is_made_{false};
  Mutex mutex_;
  std::optional<T> value_;
};

/// The process's one result of the lambda `make`: `const Table& table = once([] { return build_table(); });`
/// It is never destroyed, so other threads can go on using it while the process exits.
template <class Make>
  requires std::is_class_v<Make>
auto& once(const Make& make) {
  using Value = decltype(make());
  static constinit Lazy<Value*> value;
  return *value.get([&] { return new Value(make()); });
}

}  // namespace baton
