// Lends a graph's run contexts, and keeps their arenas within the graph's memory limit.
#pragma once

#include "graph/engine/run_context.hpp"

namespace baton {

/// Any thread may call any function.
class ContextPool {
 public:
  /// It gives its context back when it is destroyed.
  class Lease {
   public:
    /// The caller holds the pool's lock.
    Lease(ContextPool& pool, std::unique_ptr<RunContext> context);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    RunContext* operator->() const { return context_.get(); }

    /// Gives the context an arena of at least `bytes`. `room` is what the memory limit leaves for all the graph's
    /// arenas, and is at least `bytes`. Idle arenas are freed to stay within it, and runs in flight are waited for.
    void reserve(int64_t bytes, bool may_grow_later, std::optional<int64_t> room);
    /// Captured work may run at any time from now on, so its context is never lent again.
    std::shared_ptr<RunContext> detach();

   private:
    bool try_to_count(int64_t bytes, std::optional<int64_t> room);

    ContextPool& pool_;
    std::unique_ptr<RunContext> context_;
    int64_t counted_bytes_;
  };

  explicit ContextPool(const Device& device) : device_(device) {}

  /// For a run on `queue`, or with null for one on the context's own stream.
  Lease lease(const Queue* queue);
  /// Of all contexts, lent or idle.
  int64_t arena_bytes();
  /// Returns whether there were any.
  bool free_idle_arenas();

 private:
  int64_t& lent_bytes();
  int64_t idle_bytes() const;

  Device device_;
  Mutex mutex_;
  std::vector<std::unique_ptr<RunContext>> idle_;
  std::size_t lent_count_ = 0;
  int64_t lent_bytes_ = 0;
  std::uint32_t generation_ = fork_generation();
};

}  // namespace baton
