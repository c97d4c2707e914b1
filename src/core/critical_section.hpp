// Keeps `fork` out of the middle of Baton's updates.
//
// The child of a fork has only the thread that forked, so a lock that another thread held stays locked there, and the
// data behind it stays half changed. Baton therefore makes `fork` wait until no other thread is in a critical section:
// holding a Mutex, making a Lazy value, or running a background job.
//
// The trap is that the forking thread may hold locks of its own while it waits, such as Python's GIL and the lock of
// `logging`. So a critical section must never run a user's code. It hands such code to `run_outside_locks`.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace baton {

/// Sections nest. Entering the outermost one waits while a fork is under way, and leaving it runs the deferred actions.
void enter_critical_section() noexcept;
void leave_critical_section() noexcept;
bool is_in_critical_section() noexcept;

class CriticalSection {
 public:
  CriticalSection() { enter_critical_section(); }
  CriticalSection(const CriticalSection&) = delete;
  CriticalSection& operator=(const CriticalSection&) = delete;
  ~CriticalSection() { leave_critical_section(); }
};

using DeferredActions = std::vector<std::function<void()>>;

/// Runs `action` on this thread: now, or else when the thread leaves its outermost critical section. It must not throw.
void run_outside_locks(std::function<void()> action);

/// For a helper thread that a thread in a critical section waits for. Runs `work` as a part of that section, and
/// returns what it deferred, for the waiting thread to pass to `run_outside_locks`. `work` must not throw.
DeferredActions run_in_borrowed_section(const std::function<void()>& work) noexcept;

/// Differs between a process and each of its ancestors. State that belongs to a thread records it, to notice a fork.
std::uint32_t fork_generation() noexcept;

/// Whether a thread is waiting to fork. Optional work should not start then.
bool is_fork_pending() noexcept;

/// For a host language's own fork hooks, which can wait without holding its interpreter lock. The first waits for the
/// sections that are open, and sets `is_fork_pending` until the second is called in the parent.
void announce_fork() noexcept;
void withdraw_fork() noexcept;

/// `resume` is called once in each child, outside all locks, when the child first uses Baton. There is one such hook.
void set_resume_after_fork(void (*resume)()) noexcept;

/// For a host language that abandons its other threads at exit. Waits for the open sections, and then blocks every
/// other thread at its next one for good, so that none is inside a compiler or a BLAS while static destructors run.
void stop_other_threads() noexcept;

/// Fork handlers run newest first. Call this after loading a library, so that Baton's calls into that library have
/// returned before the library's own handler stops its threads.
void register_fork_handlers() noexcept;

}  // namespace baton
