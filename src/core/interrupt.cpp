#include "core/interrupt.hpp"

#include <atomic>

#include "core/critical_section.hpp"

namespace baton {
namespace {

std::atomic<void (*)()> interrupt_check{nullptr};

}  // namespace

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_interrupt() {
  const auto check = interrupt_check.load(std::memory_order_relaxed);
  if (check != nullptr && !is_in_critical_section()) check();
}

}  // namespace baton
