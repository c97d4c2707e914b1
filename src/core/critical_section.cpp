// This is a reader-writer lock: critical sections are the readers, and a fork is the writer. A thread in a critical
// section holds one slot of a table, which costs one uncontended atomic exchange. A forking thread closes the gate and
// waits for the table to empty.
//
// The trap is ordering. An entering thread takes its slot and then reads the gate, while the forking thread writes the
// gate and then reads the slots. These accesses must be sequentially consistent, so that at least one sees the other.
#include "core/critical_section.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <thread>
#include <utility>

namespace baton {
namespace {

enum class Gate : std::uint8_t {
  open,
  closed,       ///< A thread is forking, and no other may enter a section.
  just_forked,  ///< Open, in a child that has not used Baton yet.
};

/// Each slot has two cache lines to itself, to avoid false sharing.
struct alignas(128) SectionSlot {
  std::atomic<bool> is_taken{false};
};

/// Per-thread state. It is trivially destructible, so locks still work while a thread or the process exits.
struct ThreadSections {
  int depth = 0;
  int fork_handler_depth = 0;  ///< The handlers may be registered several times. Only the outermost call acts.
  std::size_t slot = 0;        ///< The slot that the thread holds, or held last.
  DeferredActions* deferred = nullptr;
};

constexpr std::chrono::microseconds gate_polling_interval{50};

constinit std::array<SectionSlot, 256> section_slots;
constinit std::atomic<Gate> gate{Gate::open};
constinit std::atomic<bool> is_closed_for_good{false};
constinit std::atomic<int> pending_forks{0};
constinit std::atomic<std::uint32_t> generation{0};
constinit std::atomic<void (*)()> resume_hook{nullptr};
constinit thread_local ThreadSections this_thread_sections;

void take_slot(ThreadSections& self) {
  while (section_slots[self.slot].is_taken.exchange(true)) self.slot = (self.slot + 1) % section_slots.size();
}

void release_slot(const ThreadSections& self) {
  section_slots[self.slot].is_taken.store(false, std::memory_order_release);
}

[[gnu::noinline]] void pass_gate(ThreadSections& self) {
  for (Gate seen = gate; seen != Gate::open; seen = gate) {
    release_slot(self);
    if (seen == Gate::closed) {
      std::this_thread::sleep_for(gate_polling_interval);
    } else if (gate.compare_exchange_strong(seen, Gate::open)) {
      if (const auto resume = resume_hook.load()) resume();
    }
    take_slot(self);
  }
}

[[gnu::noinline]] void run_deferred(ThreadSections& self) {
  const std::unique_ptr<DeferredActions> actions{std::exchange(self.deferred, nullptr)};
  for (const auto& action : *actions) action();
}

bool is_held_by_another_thread(const SectionSlot& slot) {
  const ThreadSections& self = this_thread_sections;
  return slot.is_taken && !(self.depth > 0 && &slot == &section_slots[self.slot]);
}

/// Returns with the gate closed and no other thread in a section. The result is the state to restore when the gate
/// reopens.
///
/// A thread inside a section may be waiting for one that is blocked at the gate, which would deadlock. So after a
/// timeout the gate reopens for an equal time, and the next attempt doubles the timeout.
Gate close_gate() {
  for (std::chrono::milliseconds patience{2};; patience *= 2) {
    Gate before = gate.exchange(Gate::closed);
    for (; before == Gate::closed; before = gate.exchange(Gate::closed))
      std::this_thread::sleep_for(gate_polling_interval);
    const auto deadline = std::chrono::steady_clock::now() + patience;
    do {
      if (std::ranges::none_of(section_slots, is_held_by_another_thread)) return before;
      std::this_thread::sleep_for(gate_polling_interval);
    } while (std::chrono::steady_clock::now() < deadline);
    gate = before;
    while (std::chrono::steady_clock::now() < deadline + patience &&
           std::ranges::any_of(section_slots, is_held_by_another_thread))
      std::this_thread::sleep_for(gate_polling_interval);
  }
}

Gate gate_before_fork = Gate::open;  ///< Only the thread that closed the gate uses it.

void before_fork() {
  if (is_closed_for_good || this_thread_sections.fork_handler_depth++ > 0) return;
  ++pending_forks;
  gate_before_fork = close_gate();
  enter_critical_section();  // Other libraries' handlers may free Baton's objects on this thread.
}

void after_fork_in_parent() {
  if (is_closed_for_good || --this_thread_sections.fork_handler_depth > 0) return;
  --pending_forks;
  gate = gate_before_fork;
  leave_critical_section();
}

void after_fork_in_child() {
  if (is_closed_for_good || --this_thread_sections.fork_handler_depth > 0) return;
  // A thread may have held a slot only to find the gate closed.
  for (SectionSlot& slot : section_slots) {
    if (is_held_by_another_thread(slot)) slot.is_taken = false;
  }
  ++generation;
  pending_forks = 0;
  gate = Gate::just_forked;
  leave_critical_section();
}

[[maybe_unused]] const bool has_fork_handlers = (register_fork_handlers(), true);

}  // namespace

void enter_critical_section() noexcept {
  ThreadSections& self = this_thread_sections;
  if (self.depth == 0) {
    take_slot(self);
    if (gate != Gate::open && self.fork_handler_depth == 0) [[unlikely]]
      pass_gate(self);
  }
  ++self.depth;
}

void leave_critical_section() noexcept {
  ThreadSections& self = this_thread_sections;
  if (--self.depth > 0) return;
  release_slot(self);
  if (self.deferred != nullptr) [[unlikely]]
    run_deferred(self);
}

bool is_in_critical_section() noexcept { return this_thread_sections.depth > 0; }

void run_outside_locks(std::function<void()> action) {
  ThreadSections& self = this_thread_sections;
  if (self.depth == 0) return action();
  if (self.deferred == nullptr) self.deferred = new DeferredActions;
  self.deferred->push_back(std::move(action));
}

DeferredActions run_in_borrowed_section(const std::function<void()>& work) noexcept {
  ThreadSections& self = this_thread_sections;
  DeferredActions actions;
  DeferredActions* const outer = std::exchange(self.deferred, &actions);
  ++self.depth;
  work();
  --self.depth;
  self.deferred = outer;
  return actions;
}

std::uint32_t fork_generation() noexcept { return generation.load(std::memory_order_relaxed); }

bool is_fork_pending() noexcept { return pending_forks > 0; }

void announce_fork() noexcept {
  ++pending_forks;
  gate = close_gate();
}

void withdraw_fork() noexcept { --pending_forks; }

void stop_other_threads() noexcept {
  close_gate();
  is_closed_for_good = true;
  ++this_thread_sections.fork_handler_depth;  // Like a forking thread, this one may pass the closed gate.
}

void set_resume_after_fork(void (*resume)()) noexcept { resume_hook = resume; }

void register_fork_handlers() noexcept { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); }

}  // namespace baton
