#include "graph/engine/context_pool.hpp"

#include <thread>

#include "core/interrupt.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// Queued runs on more streams than this share contexts, and so wait for each other.
constexpr std::size_t most_busy_contexts = 8;

/// An arena that may have to grow again gets a quarter more than it needs, so it is replaced only a few times.
constexpr int64_t needed_bytes_per_spare_byte = 4;

}  // namespace

/// The child of a fork lacks the threads that held the lent contexts, so it stops counting those.
int64_t& ContextPool::lent_bytes() {
  if (std::exchange(generation_, fork_generation()) != fork_generation()) lent_bytes_ = 0;
  return lent_bytes_;
}

int64_t ContextPool::idle_bytes() const {
  int64_t bytes = 0;
  for (const auto& context : idle_) bytes += context->arena_bytes();
  return bytes;
}

int64_t ContextPool::arena_bytes() {
  const std::scoped_lock lock{mutex_};
  return lent_bytes() + idle_bytes();
}

ContextPool::Lease ContextPool::lease(const Queue* queue) {
  std::unique_lock lock{mutex_};
  // A context that is busy on the same queue is as good as an idle one, since that queue runs its work in order.
  const auto last_busy_on = [&](const Queue* busy) {
    return std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& one) { return one->busy_queue() == busy; });
  };
  auto chosen = last_busy_on(queue);
  if (chosen == idle_.rend()) chosen = last_busy_on(nullptr);
  if (chosen == idle_.rend() && idle_.size() >= most_busy_contexts) chosen = std::prev(idle_.rend());
  if (chosen == idle_.rend()) {
    idle_.reserve(idle_.size() + lent_count_ + 1);  // Giving a context back must not allocate.
    return {*this, std::make_unique<RunContext>(device_)};
  }
  std::unique_ptr<RunContext> context = std::move(*chosen);
  idle_.erase(std::next(chosen).base());
  lent_bytes() += context->arena_bytes();
  return {*this, std::move(context)};
}

bool ContextPool::free_idle_arenas() {
  std::vector<std::unique_ptr<RunContext>> freed;
  const std::scoped_lock lock{mutex_};
  freed.reserve(idle_.size());
  std::ranges::move(idle_, std::back_inserter(freed));
  idle_.clear();
  return !freed.empty();
}

ContextPool::Lease::Lease(ContextPool& pool, std::unique_ptr<RunContext> context)
    : pool_(pool), context_(std::move(context)), counted_bytes_(context_->arena_bytes()) {
  ++pool_.lent_count_;
}

ContextPool::Lease::~Lease() {
  if (!context_) return;
  const std::scoped_lock lock{pool_.mutex_};
  --pool_.lent_count_;
  pool_.lent_bytes() -= counted_bytes_;
  pool_.idle_.push_back(std::move(context_));
}

std::shared_ptr<RunContext> ContextPool::Lease::detach() {
  const std::scoped_lock lock{pool_.mutex_};
  --pool_.lent_count_;
  pool_.lent_bytes() -= std::exchange(counted_bytes_, 0);
  return std::move(context_);
}

/// Counts this context's arena as `bytes`, unless all arenas together would then be more than `room`.
bool ContextPool::Lease::try_to_count(int64_t bytes, std::optional<int64_t> room) {
  const std::scoped_lock lock{pool_.mutex_};
  const int64_t lent = pool_.lent_bytes() - counted_bytes_ + bytes;
  if (room && lent + pool_.idle_bytes() > *room) return false;
  pool_.lent_bytes() = lent;
  counted_bytes_ = bytes;
  return true;
}

void ContextPool::Lease::reserve(int64_t bytes, bool may_grow_later, std::optional<int64_t> room) {
  if (context_->arena_bytes() >= bytes && (!room || try_to_count(context_->arena_bytes(), room))) return;
  context_->resize_arena(0);
  try_to_count(0, std::nullopt);

  const int64_t ample = may_grow_later ? checked_add(bytes, bytes / needed_bytes_per_spare_byte) : bytes;
  if (!try_to_count(ample, room)) {
    while (!try_to_count(bytes, room)) {
      if (pool_.free_idle_arenas()) continue;
      check_interrupt();
      std::this_thread::sleep_for(std::chrono::microseconds{100});
    }
  }
  try {
    context_->resize_arena(counted_bytes_);
  } catch (const OutOfMemory&) {
    pool_.free_idle_arenas();
    try_to_count(bytes, std::nullopt);
    context_->resize_arena(bytes);
  }
}

}  // namespace baton
