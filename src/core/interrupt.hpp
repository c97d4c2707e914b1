// Lets a host language stop long work between two steps, as Python does at Ctrl-C.
#pragma once

namespace baton {

/// `check` is called on any thread that runs a graph on the CPU or measures routes. It interrupts the work by throwing.
/// It may need the GIL, so it is never called in a critical section.
void set_interrupt_check(void (*check)());
void check_interrupt();

/// While one exists, its thread makes no checks. It is for a caller that could not pass the exception on.
class NoInterrupts {
 public:
  NoInterrupts();
  NoInterrupts(const NoInterrupts&) = delete;
  NoInterrupts& operator=(const NoInterrupts&) = delete;
  ~NoInterrupts();
};

}  // namespace baton
