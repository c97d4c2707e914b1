// A schedule as one CUDA graph.
#pragma once

#include "cuda/runtime/context.hpp"

namespace baton::cuda {

std::unique_ptr<Replay> record(Context& context, std::vector<BoundStep> steps);

}  // namespace baton::cuda
