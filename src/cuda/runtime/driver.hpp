// The functions of the CUDA driver that Baton calls.
#pragma once

#include <cuda.h>

#include "cuda/runtime/library.hpp"

namespace baton::cuda {

/// The oldest driver and NVRTC that Baton runs on, numbered as CUDA_VERSION is.
inline constexpr int oldest_cuda = 12040;

struct Driver {
  static constexpr const char* name = "CUDA driver";
  static SharedLibrary open();
  int version_number() const;  ///< As CUDA_VERSION.
  std::string version() const;

  /// Throws OutOfMemory or DeviceError.
  static void check(CUresult status, const char* function) {
    if (status != CUDA_SUCCESS) raise(status, function);
  }
  [[noreturn]] static void raise(CUresult status, const char* function);

  SharedLibrary library;
  BATON_FUNCTION(Driver, cuInit);
  BATON_FUNCTION(Driver, cuDriverGetVersion);
  BATON_FUNCTION(Driver, cuGetErrorString);

  BATON_FUNCTION(Driver, cuDeviceGet);
  BATON_FUNCTION(Driver, cuDeviceGetAttribute);
  BATON_FUNCTION(Driver, cuDeviceGetCount);
  BATON_FUNCTION(Driver, cuDeviceGetName);
  BATON_FUNCTION(Driver, cuDeviceTotalMem);
  BATON_FUNCTION(Driver, cuDevicePrimaryCtxRetain);
  BATON_FUNCTION(Driver, cuCtxGetCurrent);
  BATON_FUNCTION(Driver, cuCtxPopCurrent);
  BATON_FUNCTION(Driver, cuCtxPushCurrent);

  BATON_FUNCTION(Driver, cuMemAlloc);
  BATON_FUNCTION(Driver, cuMemAllocManaged);
  BATON_FUNCTION(Driver, cuMemFree);
  BATON_FUNCTION(Driver, cuMemFreeHost);
  BATON_FUNCTION(Driver, cuMemHostAlloc);
  BATON_FUNCTION(Driver, cuMemHostRegister);
  BATON_FUNCTION(Driver, cuMemHostUnregister);
  BATON_FUNCTION(Driver, cuMemcpyDtoDAsync);
  BATON_FUNCTION(Driver, cuMemcpyDtoHAsync);
  BATON_FUNCTION(Driver, cuMemcpyHtoDAsync);
  BATON_FUNCTION(Driver, cuMemsetD8Async);
  BATON_FUNCTION(Driver, cuPointerGetAttributes);

  BATON_FUNCTION(Driver, cuStreamCreate);
  BATON_FUNCTION(Driver, cuStreamDestroy);
  BATON_FUNCTION(Driver, cuStreamIsCapturing);
  BATON_FUNCTION(Driver, cuStreamSynchronize);
  BATON_FUNCTION(Driver, cuStreamWaitEvent);
  BATON_FUNCTION(Driver, cuEventCreate);
  BATON_FUNCTION(Driver, cuEventDestroy);
  BATON_FUNCTION(Driver, cuEventQuery);
  BATON_FUNCTION(Driver, cuEventRecord);
  BATON_FUNCTION(Driver, cuEventSynchronize);

  BATON_FUNCTION(Driver, cuFuncGetAttribute);
  BATON_FUNCTION(Driver, cuFuncGetParamInfo);
  BATON_FUNCTION(Driver, cuFuncSetAttribute);
  BATON_FUNCTION(Driver, cuLaunchKernelEx);
  BATON_FUNCTION(Driver, cuModuleGetFunction);
  BATON_FUNCTION(Driver, cuModuleLoadData);
  BATON_FUNCTION(Driver, cuModuleUnload);
  BATON_FUNCTION(Driver, cuTensorMapEncodeIm2col);
  BATON_FUNCTION(Driver, cuTensorMapEncodeTiled);

  BATON_FUNCTION(Driver, cuGraphAddChildGraphNode);
  BATON_FUNCTION(Driver, cuGraphAddEmptyNode);
  BATON_FUNCTION(Driver, cuGraphAddKernelNode);
  BATON_FUNCTION(Driver, cuGraphAddMemcpyNode);
  BATON_FUNCTION(Driver, cuGraphAddMemsetNode);
  BATON_FUNCTION(Driver, cuGraphCreate);
  BATON_FUNCTION(Driver, cuGraphDestroy);
  BATON_FUNCTION(Driver, cuGraphExecChildGraphNodeSetParams);
  BATON_FUNCTION(Driver, cuGraphExecDestroy);
  BATON_FUNCTION(Driver, cuGraphExecKernelNodeSetParams);
  BATON_FUNCTION(Driver, cuGraphExecMemcpyNodeSetParams);
  BATON_FUNCTION(Driver, cuGraphExecMemsetNodeSetParams);
  BATON_FUNCTION(Driver, cuGraphInstantiateWithFlags);
  BATON_FUNCTION(Driver, cuGraphKernelNodeSetAttribute);
  BATON_FUNCTION(Driver, cuGraphLaunch);
  BATON_FUNCTION(Driver, cuGraphUpload);
  BATON_FUNCTION(Driver, cuStreamBeginCaptureToGraph);
  BATON_FUNCTION(Driver, cuStreamEndCapture);
  BATON_FUNCTION(Driver, cuThreadExchangeStreamCaptureMode);

  // The headers of CUDA 12 and 13 declare these under different names. Every driver from 12.4 on has these symbols.
  Checked<Driver, CUresult (*)(float*, CUevent, CUevent)> event_elapsed_time{library, "cuEventElapsedTime"};
  Checked<Driver, CUresult (*)(CUgraph, const CUgraphNode*, const CUgraphNode*, const CUgraphEdgeData*, std::size_t)>
      add_graph_edges{library, "cuGraphAddDependencies_v2"};
  Checked<Driver, CUresult (*)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**,
                               const CUgraphEdgeData**, std::size_t*)>
      get_capture_info{library, "cuStreamGetCaptureInfo_v3"};
};

/// The driver, initialised. Throws DeviceError if there is none, or in a child forked after it was initialised.
const Driver& driver();

/// The major versions of CUDA whose libraries Baton can call and the driver can run, newest first. Without a driver,
/// all that Baton can call.
std::span<const int> usable_majors();

inline CUdeviceptr device_pointer(Address address) { return reinterpret_cast<CUdeviceptr>(address.pointer()); }

std::string failure_message(CUresult status, std::string_view function, std::string_view reason);

}  // namespace baton::cuda
