// Compiles kernels with NVRTC, which needs no GPU.
#pragma once

#include <nvrtc.h>

#include "cuda/runtime/library.hpp"

namespace baton::cuda {

struct Nvrtc {
  static constexpr const char* name = "NVRTC";
  static std::string file();
  static SharedLibrary open();
  std::string version() const;
  static void check(nvrtcResult status, const char* function);

  SharedLibrary library;
  BATON_FUNCTION(Nvrtc, nvrtcAddNameExpression);
  BATON_FUNCTION(Nvrtc, nvrtcCompileProgram);
  BATON_FUNCTION(Nvrtc, nvrtcCreateProgram);
  BATON_FUNCTION(Nvrtc, nvrtcDestroyProgram);
  BATON_FUNCTION(Nvrtc, nvrtcGetCUBIN);
  BATON_FUNCTION(Nvrtc, nvrtcGetCUBINSize);
  BATON_FUNCTION(Nvrtc, nvrtcGetErrorString);
  BATON_FUNCTION(Nvrtc, nvrtcGetLoweredName);
  BATON_FUNCTION(Nvrtc, nvrtcGetProgramLog);
  BATON_FUNCTION(Nvrtc, nvrtcGetProgramLogSize);
  BATON_FUNCTION(Nvrtc, nvrtcVersion);
};

struct KernelSource {
  std::string name;       ///< Of the kernel. An own one is in kernels/NAME.cu.
  std::string generated;  ///< What that file includes as "generated.cuh", or a user's whole source.
  std::string target;     ///< As "sm_90a".
  bool is_own = true;
};

struct Binary {
  std::string symbol;
  std::string cubin;
  std::string log;  ///< Warnings, and each kernel's registers and spills. The store does not keep it.
};

/// Always compiles. Throws with the compiler's log: DeviceError for an own kernel, and InvalidArgument for a user's.
Binary compile(const KernelSource& source);

/// From the store, or else compiled and put there.
Binary binary_of(const KernelSource& source);
bool is_in_store(const KernelSource& source);

/// A digest of the embedded files.
const std::string& kernels_digest();

}  // namespace baton::cuda
