// The system's BLAS, opened at run time: OpenBLAS, MKL or Accelerate.
#pragma once

#include "backend/backend.hpp"

namespace baton::cpu {

struct SystemBlas {
  /// A library may take its sizes as 32 bits (LP64) or as 64 (ILP64), and MKL can even switch while the process runs.
  /// On x86-64 and AArch64 each of these sizes takes a 64-bit register or stack slot either way, with the low half
  /// first. So passing 64 bits is right for both, whereas 32 would leave an ILP64 library to read garbage.
  template <class T>
  using Gemm = void(int order, int transpose_a, int transpose_b, int64_t m, int64_t n, int64_t k, T alpha, const T* a,
                    int64_t lda, const T* b, int64_t ldb, T beta, T* c, int64_t ldc);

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

/// Whether `ulimit -v` or `ulimit -d` is in force. OpenBLAS reserves up to 128 MiB for each thread, and when that fails
/// it retries for ever or ends the process. So under a limit no BLAS is loaded or called.
bool is_address_space_limited();

}  // namespace baton::cpu
