#include "cuda/runtime/queue.hpp"

#include "cuda/runtime/memory.hpp"
#include "cuda/runtime/staging.hpp"

namespace baton::cuda {
namespace {

// The driver puts an upload of up to this size into the stream's own commands, which is faster than any staging.
constexpr int64_t inline_upload_bytes = 64 << 10;

class CudaEvent final : public Event {
 public:
  CudaEvent(Context& context, Timing timing) : context_(context) {
    CUevent event = nullptr;
    driver().cuEventCreate(&event, timing == Timing::on ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
    event_ = own<&Driver::cuEventDestroy>(context, event);
  }

  static CUevent handle_of(const Event& event) { return static_cast<const CudaEvent&>(event).event_.get(); }

  bool is_done() const override {
    const Context::Scope scope{context_};
    const CUresult status = driver().cuEventQuery.unchecked(event_.get());
    if (status == CUDA_ERROR_NOT_READY) return false;
    Driver::check(status, "cuEventQuery");
    return true;
  }

  void wait() const override {
    const Context::Scope scope{context_};
    driver().cuEventSynchronize(event_.get());
  }

  double seconds_since(const Event& earlier) const override {
    const Context::Scope scope{context_};
    float milliseconds = 0;
    driver().event_elapsed_time(&milliseconds, handle_of(earlier), event_.get());
    return milliseconds * 1e-3;
  }

 private:
  Context& context_;
  Owned<CUevent> event_;
};

}  // namespace

std::optional<CUlaunchAttribute> scheduling_attribute(const Geometry& geometry) {
  if (geometry.is_cooperative) return {{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}}};
  if (geometry.cluster == 1) return std::nullopt;
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim = {static_cast<unsigned>(geometry.cluster), 1, 1};
  return attribute;
}

CUDA_KERNEL_NODE_PARAMS KernelCall::described(std::vector<void*>& parameters) const {
  parameters.clear();
  for (const std::size_t offset : offsets) parameters.push_back(const_cast<std::byte*>(&arguments[offset]));
  const auto narrow = [](int64_t count) { return static_cast<unsigned>(count); };
  return {.func = function,
          .gridDimX = narrow(geometry.blocks.x),
          .gridDimY = narrow(geometry.blocks.y),
          .gridDimZ = narrow(geometry.blocks.z),
          .blockDimX = narrow(geometry.threads.x),
          .blockDimY = narrow(geometry.threads.y),
          .blockDimZ = narrow(geometry.threads.z),
          .sharedMemBytes = narrow(geometry.shared_bytes),
          .kernelParams = parameters.data()};
}

CudaQueue::CudaQueue(Context& context) : context_(context) {
  const Context::Scope scope{context};
  driver().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING);
  owned_ = own<&Driver::cuStreamDestroy>(context, stream_);
}

void CudaQueue::launch(const KernelCall& call) {
  // With PDL several kernels overlap, and any of them may prefetch constants. So none starts beside one that writes
  // those.
  const bool follows_writer = last_may_write_constants_.exchange(call.may_write_constants, std::memory_order_relaxed);
  const bool may_overlap = call.pdl != Pdl::off && !follows_writer;
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (const auto scheduling = scheduling_attribute(call.geometry)) attributes[count++] = *scheduling;
  if (context_.gpu().has_pdl() && may_overlap) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  thread_local std::vector<void*> parameters;
  const CUDA_KERNEL_NODE_PARAMS node = call.described(parameters);
  const CUlaunchConfig config{node.gridDimX,  node.gridDimY,       node.gridDimZ, node.blockDimX,    node.blockDimY,
                              node.blockDimZ, node.sharedMemBytes, stream_,       attributes.data(), count};
  driver().cuLaunchKernelEx(&config, call.function, node.kernelParams, nullptr);
}

void CudaQueue::submit(const StreamWork& work) {
  const Context::Scope scope{context_};
  work(stream_);
}

void CudaQueue::copy(Address destination, Address source, int64_t bytes) {
  if (bytes == 0) return;
  submit([=](CUstream stream) {
    driver().cuMemcpyDtoDAsync(device_pointer(destination), device_pointer(source), bytes, stream);
  });
}

void CudaQueue::fill(Address destination, std::uint8_t byte, int64_t bytes) {
  if (bytes == 0) return;
  submit([=](CUstream stream) { driver().cuMemsetD8Async(device_pointer(destination), byte, bytes, stream); });
}

// A captured copy must use the caller's memory at each launch of their graph.
bool CudaQueue::is_staged(const void* host) const { return mapped_address(host) == nullptr && !is_capturing(); }

void CudaQueue::upload(Address destination, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  submit([=, this](CUstream stream) {
    const CUdeviceptr to = device_pointer(destination);
    if (bytes <= inline_upload_bytes || !is_staged(source))
      return driver().cuMemcpyHtoDAsync(to, source, bytes, stream);
    context_.attached<StagingPool>().upload(to, static_cast<const std::byte*>(source), bytes, stream);
  });
}

void CudaQueue::download(void* destination, Address source, int64_t bytes) {
  if (bytes == 0) return;
  submit([=, this](CUstream stream) {
    const CUdeviceptr from = device_pointer(source);
    if (!is_staged(destination)) return driver().cuMemcpyDtoHAsync(destination, from, bytes, stream);
    context_.attached<StagingPool>().download(static_cast<std::byte*>(destination), from, bytes, stream);
  });
}

std::shared_ptr<const Event> CudaQueue::record(Timing timing) {
  const Context::Scope scope{context_};
  auto event = std::make_shared<const CudaEvent>(context_, timing);
  driver().cuEventRecord(CudaEvent::handle_of(*event), stream_);
  return event;
}

void CudaQueue::wait_for(const Event& event) {
  const Context::Scope scope{context_};
  driver().cuStreamWaitEvent(stream_, CudaEvent::handle_of(event), CU_EVENT_WAIT_DEFAULT);
}

void CudaQueue::synchronize() {
  const Context::Scope scope{context_};
  driver().cuStreamSynchronize(stream_);
}

std::uint64_t CudaQueue::capture_id() const {
  const Context::Scope scope{context_};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  driver().get_capture_info(stream_, &status, &id, nullptr, nullptr, nullptr, nullptr);
  return id;
}

bool CudaQueue::is_capturing() const {
  const Context::Scope scope{context_};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver().cuStreamIsCapturing(stream_, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace baton::cuda
