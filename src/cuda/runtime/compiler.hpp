// Compiles kernels with NVRTC, which needs no GPU.
#pragma once

#include <nvrtc.h>

#include "cuda/runtime/library.hpp"

namespace baton::cuda {

struct Nvrtc {
  static constexpr const char* name = "NVRTC";

  /// Baton's kernels include no toolkit header, so any NVRTC from 12.4 on will do, if the driver can load its code.
  static SharedLibrary open();
  /// Opens one such as "libnvrtc.so.12". Throws DeviceError.
  static SharedLibrary open_file(const std::string& file);
  std::string version() const;
  static void check(nvrtcResult status, const char* function);

  /// The newest compute capability up to `version` that it compiles for, or 0.
  int newest_architecture(int version) const;

  SharedLibrary library;
  BATON_FUNCTION(Nvrtc, nvrtcAddNameExpression);
  BATON_FUNCTION(Nvrtc, nvrtcCompileProgram);
  BATON_FUNCTION(Nvrtc, nvrtcCreateProgram);
  BATON_FUNCTION(Nvrtc, nvrtcDestroyProgram);
  BATON_FUNCTION(Nvrtc, nvrtcGetCUBIN);
  BATON_FUNCTION(Nvrtc, nvrtcGetCUBINSize);
  BATON_FUNCTION(Nvrtc, nvrtcGetErrorString);
  BATON_FUNCTION(Nvrtc, nvrtcGetLoweredName);
  BATON_FUNCTION(Nvrtc, nvrtcGetNumSupportedArchs);
  BATON_FUNCTION(Nvrtc, nvrtcGetPTX);
  BATON_FUNCTION(Nvrtc, nvrtcGetPTXSize);
  BATON_FUNCTION(Nvrtc, nvrtcGetSupportedArchs);
  BATON_FUNCTION(Nvrtc, nvrtcGetProgramLog);
  BATON_FUNCTION(Nvrtc, nvrtcGetProgramLogSize);
  BATON_FUNCTION(Nvrtc, nvrtcVersion);
};

struct KernelSource {
  std::string name;       ///< Of the kernel. An own one is in kernels/NAME.cu.
  std::string generated;  ///< What that file includes as "generated.cuh", or a user's whole source.
  std::string target;     ///< See `Gpu::target`.
  bool is_own = true;
  bool prefers_l1 = false;  ///< It leaves the carve-out to the driver, which gives L1 all that shared memory leaves.
};

struct Binary {
  std::string symbol;
  std::string image;  ///< A cubin, or PTX for a target such as "compute_90".
  std::string log;    ///< Warnings, and each kernel's registers and spills. The store does not keep it.
};

/// Always compiles. Throws with the compiler's log: DeviceError for an own kernel, and InvalidArgument for a user's.
Binary compile(const KernelSource& source);

/// From the store, or else compiled and put there.
Binary binary_of(const KernelSource& source);
std::optional<Binary> stored_binary(const KernelSource& source);

/// A digest of the embedded files.
const std::string& kernels_digest();

}  // namespace baton::cuda
