// The CPU back end's entry point.
#pragma once

#include "backend/backend.hpp"

namespace baton::cpu {

struct Machine;

/// One device, on any processor with SSSE3 or NEON.
Discovery discover();

/// A device that takes the processor to be as described, such as with an older instruction set or fewer threads.
std::shared_ptr<Backend> make_backend(const Machine& machine);

/// A device whose routes are chosen for, and run on, at most this many threads.
std::shared_ptr<Backend> make_backend_with_threads(int threads);

}  // namespace baton::cpu
