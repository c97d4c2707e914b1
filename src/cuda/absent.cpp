// Stands for the whole back end in a build without CUDA's headers.
#include "cuda/cuda.hpp"

namespace baton::cuda {

Discovery discover() { return {.why_none = "this build has no CUDA back end, because " BATON_WHY_NO_CUDA}; }

}  // namespace baton::cuda
