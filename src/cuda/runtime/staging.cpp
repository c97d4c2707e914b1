#include "cuda/runtime/staging.hpp"

#include <cstring>

#include "core/threads/thread_pool.hpp"

namespace baton::cuda {
namespace {

// A chunk's `memcpy` takes about five times as long as the driver's calls that go with it.
constexpr int64_t chunk_bytes = 256 << 10;
constexpr int buffer_count = 32;
constexpr std::size_t downloads_in_flight = 8;

}  // namespace

// Pinning memory takes milliseconds, so it is done once. Without it the pool is empty, and still works.
StagingPool::StagingPool() {
  void* memory = nullptr;
  if (driver().cuMemHostAlloc.unchecked(&memory, buffer_count * chunk_bytes, 0) != CUDA_SUCCESS) return;
  buffers_.resize(buffer_count);
  for (Buffer& buffer : buffers_) {
    buffer.data = static_cast<std::byte*>(memory) + (std::ssize(returned_) * chunk_bytes);
    driver().cuEventCreate(&buffer.last_use, CU_EVENT_DISABLE_TIMING);
    returned_.push_back(&buffer);
  }
}

void StagingPool::GiveBack::operator()(Buffer* buffer) const {
  const std::scoped_lock lock{pool->mutex_};
  pool->returned_.push_back(buffer);
}

StagingPool::Lease StagingPool::lease() {
  Lease oldest{nullptr, {this}};
  {
    const std::scoped_lock lock{mutex_};
    if (returned_.empty()) return oldest;
    oldest.reset(returned_.front());
    returned_.pop_front();
  }
  if (driver().cuEventQuery.unchecked(oldest->last_use) != CUDA_SUCCESS) oldest.reset();
  return oldest;
}

void StagingPool::upload(CUdeviceptr destination, const std::byte* source, int64_t bytes, CUstream stream) {
  for (int64_t done = 0; done < bytes; done += chunk_bytes) {
    const Lease buffer = lease();
    if (!buffer) return driver().cuMemcpyHtoDAsync(destination + done, source + done, bytes - done, stream);
    const int64_t count = std::min(chunk_bytes, bytes - done);
    std::memcpy(buffer->data, source + done, count);
    driver().cuMemcpyHtoDAsync(destination + done, buffer->data, count, stream);
    driver().cuEventRecord(buffer->last_use, stream);
  }
}

void StagingPool::download(std::byte* destination, CUdeviceptr source, int64_t bytes, CUstream stream) {
  std::deque<Lease> in_flight;
  int64_t requested = 0;
  for (int64_t done = 0; done < bytes;) {
    while (requested < bytes && in_flight.size() < downloads_in_flight) {
      Lease buffer = lease();
      if (!buffer) break;
      driver().cuMemcpyDtoHAsync(buffer->data, source + requested, std::min(chunk_bytes, bytes - requested), stream);
      driver().cuEventRecord(buffer->last_use, stream);
      in_flight.push_back(std::move(buffer));
      requested += chunk_bytes;
    }
    if (in_flight.empty()) return driver().cuMemcpyDtoHAsync(destination + done, source + done, bytes - done, stream);
    // The transfer is ten times as fast as one thread's `memcpy`, so several threads empty the buffers.
    const ThreadBudget budget = helper_budget();
    const int64_t chunks = std::min<int64_t>(std::ssize(in_flight), budget.size);
    driver().cuEventSynchronize(in_flight[chunks - 1]->last_use);
    parallel_for(budget, chunks, [&](int64_t chunk) {
      const int64_t first = done + (chunk * chunk_bytes);
      std::memcpy(destination + first, in_flight[chunk]->data, std::min(chunk_bytes, bytes - first));
    });
    in_flight.erase(in_flight.begin(), in_flight.begin() + chunks);
    done += chunks * chunk_bytes;
  }
}

}  // namespace baton::cuda
