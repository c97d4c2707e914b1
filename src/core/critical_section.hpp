// Fork safety: makes `fork` wait until Baton's shared state is consistent.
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

/// Runs `action` on this thread: now, or else when the thread leaves its outermost critical section. `action` must not
/// throw.
void run_outside_locks(std::function<void()> action);

/// For a worker thread whose caller waits for it inside a critical section. Runs `work` as part of the caller's
/// section, and returns the actions that `work` deferred, which the caller passes to `run_outside_locks`. `work` must
/// not throw.
DeferredActions run_in_borrowed_section(const std::function<void()>& work) noexcept;

/// A counter that each fork increments in the child. State that depends on a thread saves it, to detect a fork later.
std::uint32_t fork_generation() noexcept;

/// Whether a thread is waiting to fork. Optional work should not start then.
bool is_fork_pending() noexcept;

/// For a host language's own fork hooks, which can wait without holding its interpreter lock. `announce_fork` waits for
/// the open critical sections, and `is_fork_pending` stays true until the parent calls `withdraw_fork`.
void announce_fork() noexcept;
void withdraw_fork() noexcept;

/// `resume` is called once in each child, outside all locks, when the child first uses Baton. There is one such hook.
void set_resume_after_fork(void (*resume)()) noexcept;

/// For a host language that abandons its other threads at exit. Waits for the open sections, and then blocks every
/// other thread permanently when it next enters one, so that none is inside a compiler or a BLAS while static
/// destructors run.
void stop_other_threads() noexcept;

/// Fork handlers run newest first. Call this after loading a library, so that Baton's calls into that library have
/// returned before the library's own handler stops its threads.
void register_fork_handlers() noexcept;

}  // namespace baton
