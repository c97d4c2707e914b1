// Copies between the GPU and pageable host memory, through pinned staging buffers.
//
// The copy engines can only reach pinned memory. The driver stages pageable copies too, but one at a time for the whole
// context, so threads that share a model would queue up behind each other's inputs. Here each thread copies into
// buffers of its own, in chunks, so that its `memcpy` also overlaps the transfer of the chunk before.
#pragma once

#include <deque>

#include "cuda/runtime/context.hpp"

namespace baton::cuda {

/// There is one for each context, which must be current for each call. Any thread may call at any time. If every buffer
/// is busy, a copy goes the driver's way, so that no stream ever waits for another.
class StagingPool {
 public:
  StagingPool();

  /// Returns once `source` has been read, which may be long before the stream gets to the copy.
  void upload(CUdeviceptr destination, const std::byte* source, int64_t bytes, CUstream stream);

  /// Returns once `destination` has been written, as the driver's copy to pageable memory does.
  void download(std::byte* destination, CUdeviceptr source, int64_t bytes, CUstream stream);

 private:
  struct Buffer {
    std::byte* data = nullptr;
    CUevent last_use = nullptr;
  };

  struct GiveBack {
    StagingPool* pool;
    void operator()(Buffer* buffer) const;
  };
  using Lease = std::unique_ptr<Buffer, GiveBack>;

  /// A buffer that the GPU has finished with, or null.
  Lease lease();

  std::vector<Buffer> buffers_;
  Mutex mutex_;
  std::deque<Buffer*> returned_;  ///< Oldest first.
};

}  // namespace baton::cuda
