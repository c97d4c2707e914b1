#include <cstddef>

#include "stubs.hpp"

extern "C" {

// NOLINTBEGIN(readability-identifier-naming): these are cuBLASLt's names.
std::size_t cublasLtGetVersion() { return STUB_MAJOR * 10000; }
const char* cublasLtGetStatusString(int /*status*/) { return "the stub has no kernels"; }
// NOLINTEND(readability-identifier-naming)

STUB_SUCCEEDS(cublasLtCreate)
STUB_SUCCEEDS(cublasLtMatmul)
STUB_SUCCEEDS(cublasLtMatmulAlgoGetHeuristic)
STUB_SUCCEEDS(cublasLtMatmulDescInit_internal)
STUB_SUCCEEDS(cublasLtMatmulDescSetAttribute)
STUB_SUCCEEDS(cublasLtMatmulPreferenceInit_internal)
STUB_SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
STUB_SUCCEEDS(cublasLtMatrixLayoutInit_internal)
STUB_SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
}
