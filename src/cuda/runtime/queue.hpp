// Queues over CUDA streams, and the two ways in which a launcher puts work on one.
#pragma once

#include "cuda/runtime/context.hpp"

namespace baton::cuda {

struct Geometry {
  Grid blocks;
  Grid threads;
  int cluster = 1;  ///< Blocks in each cluster.
  int64_t shared_bytes = 0;
  bool is_cooperative = false;  ///< All blocks run at once, so they may wait for each other. It has no clusters.
};

/// How a kernel uses programmatic dependent launch, which lets it start while the kernel before it still runs.
enum class Pdl : bool {
  off,
  waits,  ///< It reads only constants before it calls `pdl_wait`.
};

struct KernelCall {
  CUfunction function = nullptr;
  Geometry geometry;
  Pdl pdl = Pdl::off;
  std::span<const std::byte> arguments;
  std::span<const std::size_t> offsets;  ///< Of each of the kernel's parameters in `arguments`.
  bool may_write_constants = false;      ///< As in `Kernel`.

  /// The driver's description of the launch. It points into `parameters`, which this fills.
  CUDA_KERNEL_NODE_PARAMS described(std::vector<void*>& parameters) const;
};

/// Anything else, such as a vendor library's call. It runs with the context current.
using StreamWork = std::function<void(CUstream)>;

class CudaQueue : public Queue {
 public:
  /// Over a new stream, or over the caller's.
  explicit CudaQueue(Context& context);
  CudaQueue(Context& context, CUstream stream) : context_(context), stream_(stream) {}

  /// Every queue that a launcher of this back end is given is one of these.
  static CudaQueue& of(Queue& queue) { return static_cast<CudaQueue&>(queue); }

  /// The context must be current.
  virtual void launch(const KernelCall& call);
  virtual void submit(const StreamWork& work);

  void copy(Address destination, Address source, int64_t bytes) override;
  void fill(Address destination, std::uint8_t byte, int64_t bytes) override;
  void upload(Address destination, const void* source, int64_t bytes) override;
  void download(void* destination, Address source, int64_t bytes) override;
  std::shared_ptr<const Event> record(Timing timing) override;
  void wait_for(const Event& event) override;
  void synchronize() override;
  bool is_capturing() const override;
  std::uint64_t capture_id() const override;
  void* native() const override { return stream_; }

  Context& context() const { return context_; }
  CUstream stream() const { return stream_; }

 private:
  /// Whether a copy to or from `host` should go through the staging buffers.
  bool is_staged(const void* host) const;

  Context& context_;
  std::atomic<bool> last_may_write_constants_{true};
  CUstream stream_ = nullptr;
  Owned<CUstream> owned_;
};

/// The launch attribute that gives a kernel its clusters or makes it cooperative, if it needs one.
std::optional<CUlaunchAttribute> scheduling_attribute(const Geometry& geometry);

}  // namespace baton::cuda
