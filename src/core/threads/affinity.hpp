// Which processors the process may use, on Linux.
//
// An affinity mask belongs to a thread, and new threads inherit it. `taskset`, a cpuset or an MPI launcher narrows it
// for the whole process, and must be obeyed. But under OMP_PROC_BIND an OpenMP runtime pins the main thread to one core
// as it loads, which `import torch` makes it do, and that pin is not meant for Baton's workers. The two look alike from
// the mask alone. OpenMP made its list of places from the mask that it found, so that list gives the mask back.
#pragma once

#if defined(__linux__)
#include <sched.h>

#include <optional>

namespace baton {

/// The processors of the calling thread and of the main thread, before OpenMP bound them. Nothing if the system has
/// more processors than a `cpu_set_t` holds.
std::optional<cpu_set_t> process_affinity();

}  // namespace baton
#endif
