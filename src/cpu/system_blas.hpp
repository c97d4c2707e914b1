// The system's BLAS, opened at run time: OpenBLAS, MKL or Accelerate.
#pragma once

#include "backend/backend.hpp"

namespace baton::cpu {

struct SystemBlas {
  template <class T>
  using Gemm = void(int order, int transpose_a, int transpose_b, int m, int n, int k, T alpha, const T* a, int lda,
                    const T* b, int ldb, T beta, T* c, int ldc);

  // CBLAS's enumerators.
  static constexpr int row_major = 101;
  static constexpr int as_is = 111;
  static constexpr int transposed = 112;

  LibraryStatus status;
  Gemm<float>* sgemm = nullptr;
  Gemm<double>* dgemm = nullptr;
  int (*thread_count)() = nullptr;  ///< Null if the library does not tell.

  /// The first call looks for the library, which may start threads of its own.
  static const SystemBlas& get();
  static bool was_looked_for();

  /// Text that changes when the library in the system's usual folders does, found without loading it.
  static std::string installed();
};

}  // namespace baton::cpu
