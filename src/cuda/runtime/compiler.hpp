// Compiles the embedded kernels with NVRTC, which needs no GPU.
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
  BATON_FUNCTION(Nvrtc, nvrtcCompileProgram);
  BATON_FUNCTION(Nvrtc, nvrtcCreateProgram);
  BATON_FUNCTION(Nvrtc, nvrtcDestroyProgram);
  BATON_FUNCTION(Nvrtc, nvrtcGetCUBIN);
  BATON_FUNCTION(Nvrtc, nvrtcGetCUBINSize);
  BATON_FUNCTION(Nvrtc, nvrtcGetErrorString);
  BATON_FUNCTION(Nvrtc, nvrtcGetProgramLog);
  BATON_FUNCTION(Nvrtc, nvrtcGetProgramLogSize);
  BATON_FUNCTION(Nvrtc, nvrtcVersion);
};

struct Program {
  std::string name;       ///< Of the kernel, which is in kernels/NAME.cu.
  std::string generated;  ///< What that file includes as "generated.cuh".
  std::string target;     ///< As "sm_90a".
};

struct Binary {
  std::string cubin;
  std::string log;  ///< Warnings, and each kernel's registers and spills.
};

/// Always compiles. Throws DeviceError with the compiler's log.
Binary compile(const Program& program);

/// The cubin from the store, or else compiled and put there.
std::string cubin_of(const Program& program);
bool is_in_store(const Program& program);

/// A digest of the embedded files.
const std::string& kernels_digest();

}  // namespace baton::cuda
