#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "stubs.hpp"

extern "C" {
stub::Counters stub_counters;
}

namespace {

const stub::Gpu& gpu() {
  static const stub::Gpu& chosen = []() -> const stub::Gpu& {
    const char* const name = std::getenv("STUB_GPU");
    return name == nullptr ? stub::gpus.front()
                           : stub::gpus.at(std::ranges::find(stub::gpus, name, &stub::Gpu::name) - stub::gpus.begin());
  }();
  return chosen;
}

int driver_version() { return stub::setting("STUB_DRIVER", 13000); }

void count(int& counter) { std::atomic_ref{counter}.fetch_add(1, std::memory_order_relaxed); }

CUresult give(auto* destination, auto value) {
  *destination = value;
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult give_handle(Handle* handle) {
  return give(handle, reinterpret_cast<Handle>(&stub_counters));
}

/// The ranges of pinned memory, by their ends.
class Pinned {
 public:
  void add(void* first, std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    firsts_[static_cast<const char*>(first) + bytes] = first;
  }

  void remove(void* first) {
    const std::scoped_lock lock{mutex_};
    firsts_.erase(firsts_.upper_bound(first));
  }

  bool contains(const void* host) {
    const std::scoped_lock lock{mutex_};
    const auto range = firsts_.upper_bound(host);
    return range != firsts_.end() && range->second <= host;
  }

 private:
  std::mutex mutex_;
  std::map<const void*, const void*> firsts_;
};

Pinned& pinned = *new Pinned;  // Baton frees memory while the process exits.

void* allocate(std::size_t bytes) { return std::aligned_alloc(256, (bytes + 255) / 256 * 256); }

void* pointer(CUdeviceptr address) { return std::bit_cast<void*>(address); }

CUresult copy(void* destination, const void* source, std::size_t bytes) {
  std::memcpy(destination, source, bytes);
  return CUDA_SUCCESS;
}

/// `image` is from nvrtc.cpp.
bool can_load(const std::string& image) {
  const int compiler = std::stoi(image.substr(image.find(' ')));
  const int target = std::stoi(image.substr(image.find('_') + 1));
  const bool is_ptx = image.find("compute_") != std::string::npos;
  if (is_ptx) count(stub_counters.ptx_modules_loaded);
  return compiler <= driver_version() / 1000 && (is_ptx ? target <= gpu().version : target == gpu().version);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuDriverGetVersion(int* version) { return give(version, driver_version()); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "the stub refuses"); }
CUresult cuDeviceGetCount(int* devices) { return give(devices, 1); }
CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice) { return give(bytes, std::size_t{16} << 30); }

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  name[gpu().name.copy(name, size - 1)] = '\0';
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, gpu().version / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, gpu().version % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, gpu().multiprocessors);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return give(value, gpu().clock_khz);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return give(value, gpu().memory_clock_khz);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return give(value, gpu().bus_bits);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return give(value, gpu().cache_mib << 20);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, gpu().shared_kib << 10);
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return give(value, gpu().is_integrated);
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: return give(value, gpu().has_concurrent_managed_access);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE: return give(value, stub::setting("STUB_COMPUTE_MODE", 0));
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return give(address, reinterpret_cast<CUdeviceptr>(allocate(bytes)));
}

CUresult cuMemAllocManaged(CUdeviceptr* address, std::size_t bytes, unsigned) {
  count(stub_counters.managed_allocations);
  return cuMemAlloc(address, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  std::free(pointer(address));
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* host, std::size_t bytes, unsigned) {
  pinned.add(host, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* host) {
  pinned.remove(host);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** host, std::size_t bytes, unsigned flags) {
  *host = allocate(bytes);
  return cuMemHostRegister(*host, bytes, flags);
}

CUresult cuMemFreeHost(void* host) {
  pinned.remove(host);
  return cuMemFree(reinterpret_cast<CUdeviceptr>(host));
}

CUresult cuPointerGetAttributes(unsigned size, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  for (unsigned i = 0; i < size && pinned.contains(pointer(address)); ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) give(static_cast<unsigned*>(values[i]), CU_MEMORYTYPE_HOST);
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) give(static_cast<CUdeviceptr*>(values[i]), address);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, std::size_t bytes, CUstream) {
  return copy(pointer(destination), pointer(source), bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, std::size_t bytes, CUstream) {
  if (!pinned.contains(source)) count(stub_counters.pageable_copies);
  return copy(pointer(destination), source, bytes);
}

CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, std::size_t bytes, CUstream) {
  if (!pinned.contains(destination)) count(stub_counters.pageable_copies);
  return copy(destination, pointer(source), bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char byte, std::size_t bytes, CUstream) {
  std::memset(pointer(destination), byte, bytes);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const std::string text = static_cast<const char*>(image);
  if (text.empty() || (text.starts_with("stub") && !can_load(text))) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  count(stub_counters.modules_loaded);
  return give_handle(module);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  const unsigned threads = config->blockDimX * config->blockDimY * config->blockDimZ;
  // Of the attributes that Baton sets, clusters and PDL came with Hopper.
  const bool needs_hopper = config->numAttrs > 0 && config->attrs[0].id != CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  if (config->gridDimX == 0 || threads == 0 || threads > 1024 || config->sharedMemBytes > gpu().shared_kib * 1024U ||
      (needs_hopper && gpu().version < 90)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  count(stub_counters.launches);
  for (const CUlaunchAttribute& attribute : std::span{config->attrs, config->numAttrs}) {
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) count(stub_counters.pdl_launches);
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction, std::size_t, std::size_t*, std::size_t*) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { return give_handle(function); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return give_handle(context); }
CUresult cuStreamCreate(CUstream* stream, unsigned) { return give_handle(stream); }
CUresult cuEventCreate(CUevent* event, unsigned) { return give_handle(event); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

extern "C" {

// A driver for CUDA 12.4 has only the first version of this, which the headers of CUDA 13 no longer declare.
CUresult elapsed_time(float* milliseconds) __asm__("cuEventElapsedTime");
CUresult elapsed_time(float* milliseconds) { return give(milliseconds, 0.1F); }

STUB_SUCCEEDS(cuInit)
STUB_SUCCEEDS(cuDeviceGet)
STUB_SUCCEEDS(cuCtxGetCurrent)
STUB_SUCCEEDS(cuCtxPopCurrent)
STUB_SUCCEEDS(cuCtxPushCurrent)
STUB_SUCCEEDS(cuStreamDestroy)
STUB_SUCCEEDS(cuStreamIsCapturing)
STUB_SUCCEEDS(cuStreamSynchronize)
STUB_SUCCEEDS(cuStreamWaitEvent)
STUB_SUCCEEDS(cuStreamBeginCaptureToGraph)
STUB_SUCCEEDS(cuStreamEndCapture)
STUB_SUCCEEDS(cuStreamGetCaptureInfo_v3)
STUB_SUCCEEDS(cuThreadExchangeStreamCaptureMode)
STUB_SUCCEEDS(cuEventDestroy)
STUB_SUCCEEDS(cuEventQuery)
STUB_SUCCEEDS(cuEventRecord)
STUB_SUCCEEDS(cuEventSynchronize)
STUB_SUCCEEDS(cuFuncGetAttribute)
STUB_SUCCEEDS(cuFuncSetAttribute)
STUB_SUCCEEDS(cuModuleUnload)
STUB_SUCCEEDS(cuTensorMapEncodeIm2col)
STUB_SUCCEEDS(cuTensorMapEncodeTiled)
STUB_SUCCEEDS(cuGraphAddChildGraphNode)
STUB_SUCCEEDS(cuGraphAddDependencies_v2)
STUB_SUCCEEDS(cuGraphAddEmptyNode)
STUB_SUCCEEDS(cuGraphAddKernelNode)
STUB_SUCCEEDS(cuGraphAddMemcpyNode)
STUB_SUCCEEDS(cuGraphAddMemsetNode)
STUB_SUCCEEDS(cuGraphCreate)
STUB_SUCCEEDS(cuGraphDestroy)
STUB_SUCCEEDS(cuGraphExecChildGraphNodeSetParams)
STUB_SUCCEEDS(cuGraphExecDestroy)
STUB_SUCCEEDS(cuGraphExecKernelNodeSetParams)
STUB_SUCCEEDS(cuGraphExecMemcpyNodeSetParams)
STUB_SUCCEEDS(cuGraphExecMemsetNodeSetParams)
STUB_SUCCEEDS(cuGraphInstantiateWithFlags)
STUB_SUCCEEDS(cuGraphKernelNodeSetAttribute)
STUB_SUCCEEDS(cuGraphLaunch)
STUB_SUCCEEDS(cuGraphUpload)
}
