// A thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero. Programs change it, as
// `torch.set_flush_denormal` and `fesetround` do, and it belongs to one thread, so workers must copy their caller's.
#pragma once

#include <cstdint>

namespace baton {

/// The control bits of x86's MXCSR, or Arm's FPCR.
struct FloatMode {
#if defined(__x86_64__)
  std::uint32_t bits = 0x1F80;  ///< A process starts with every exception masked, and nothing else set.

  static FloatMode current() {
    constexpr std::uint32_t status_flags = 0x3F;
    std::uint32_t mxcsr = 0;
    asm volatile("stmxcsr %0" : "=m"(mxcsr));
    return {mxcsr & ~status_flags};
  }

  void install() const { asm volatile("ldmxcsr %0" : : "m"(bits) : "memory"); }
#else
  std::uint64_t bits = 0;

  static FloatMode current() {
    std::uint64_t fpcr = 0;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    return {fpcr};
  }

  void install() const { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#endif

  friend bool operator==(FloatMode, FloatMode) = default;
};

}  // namespace baton
