// Lets a host language stop long work between two steps, as Python does at Ctrl-C.
#pragma once

namespace baton {

/// `check` is called on any thread that runs a graph on the CPU or measures routes. It interrupts the work by throwing.
/// It may need the GIL, so it is never called in a critical section.
void set_interrupt_check(void (*check)());
void check_interrupt();

}  // namespace baton
