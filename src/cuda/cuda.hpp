// The CUDA back end's entry point.
#pragma once

#include "backend/backend.hpp"

namespace baton::cuda {

/// One device for each GPU that can run Baton's kernels. In a build without CUDA's headers, none, and that reason.
Discovery discover();

}  // namespace baton::cuda
