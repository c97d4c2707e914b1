#include "core/interrupt.hpp"

#include <atomic>

#include "core/critical_section.hpp"

namespace baton {
namespace {

std::atomic<void (*)()> interrupt_check{nullptr};
thread_local int interrupt_blocks = 0;

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_interrupt() {
  const auto check = interrupt_check.load(std::memory_order_relaxed);
  if (check != nullptr && interrupt_blocks == 0 && !is_in_critical_section()) check();
}

NoInterrupts::NoInterrupts() { ++interrupt_blocks; }
NoInterrupts::~NoInterrupts() { --interrupt_blocks; }

}  // namespace baton
