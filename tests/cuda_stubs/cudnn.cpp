#include <cstddef>

#include "stubs.hpp"

extern "C" {

// NOLINTBEGIN(readability-identifier-naming): these are cuDNN's names.
std::size_t cudnnGetVersion() { return 91900; }
std::size_t cudnnGetCudartVersion() { return stub::setting("STUB_CUDNN_CUDA", 13000); }
const char* cudnnGetErrorString(int /*status*/) { return "the stub has no engines"; }
// NOLINTEND(readability-identifier-naming)

STUB_SUCCEEDS(cudnnBackendCreateDescriptor)
STUB_SUCCEEDS(cudnnBackendDestroyDescriptor)
STUB_SUCCEEDS(cudnnBackendExecute)
STUB_SUCCEEDS(cudnnBackendFinalize)
STUB_SUCCEEDS(cudnnBackendGetAttribute)
STUB_SUCCEEDS(cudnnBackendSetAttribute)
STUB_SUCCEEDS(cudnnCreate)
STUB_SUCCEEDS(cudnnSetStream)
}
