// What the library keeps for each device, for as long as the process lives.
#pragma once

#include <map>
#include <optional>

#include "core/lazy.hpp"
#include "core/store.hpp"
#include "runtime/buffer_pool.hpp"
#include "runtime/internal.hpp"
#include "runtime/transfer_times.hpp"

namespace baton {

struct Traffic {
  std::atomic<int64_t> zero_copy_operations{0};
  std::atomic<int64_t> zero_copy_bytes{0};
  std::atomic<int64_t> copied_bytes{0};

  void count_zero_copy(int64_t bytes) {
    ++zero_copy_operations;
    zero_copy_bytes += bytes;
  }
};

class DeviceState {
 public:
  explicit DeviceState(std::shared_ptr<Backend> backend)
      : backend_(std::move(backend)), is_host_(backend_->description().is_host), pool_(*backend_) {}

  Backend& backend() const { return *backend_; }
  bool is_host() const { return is_host_; }
  const Performance& performance() const { return backend_->description().performance; }
  BufferPool& pool() { return pool_; }
  const Store& store() const { return store_; }
  Traffic& traffic() { return traffic_; }

  const Capabilities& capabilities();
  const Stream& stream();
  /// A stream that no one else is using, for uploads and tuning trials. These streams are pooled, because a GPU's
  /// driver never frees the 0.5 MiB that each takes.
  Stream spare_stream();

  /// The prefix of this device's keys in the store: Baton's version and the back end's fingerprint.
  const std::string& store_prefix();

  /// Baton can't know when a graph that its caller captured is gone, so what that graph uses is never freed.
  void keep_for_captured_work(std::shared_ptr<const void> resource);

  /// One workspace serves all the calls that are captured from one stream into one graph, since they run in turn.
  Buffer workspace_for_capture(const Queue& queue, int64_t bytes);

  Lazy<TransferTimes> transfer_times;

  /// For the ops that are given no orchestrator.
  Lazy<std::shared_ptr<Routers>> default_routers;

 private:
  std::shared_ptr<Backend> backend_;
  bool is_host_;
  BufferPool pool_;
  Store store_ = Store::from_environment();
  Traffic traffic_;
  Lazy<Capabilities> capabilities_;
  Lazy<Stream> stream_;
  Lazy<std::string> store_prefix_;
  Mutex mutex_;
  std::vector<std::shared_ptr<StreamState>> spare_streams_;
  std::vector<std::shared_ptr<const void>> captured_;
  std::map<std::pair<std::uint64_t, void*>, Buffer> capture_workspaces_;
};

/// Counts a zero-copy operation if `tensor` is in memory that the host and the device share.
inline void count_if_shared(const Tensor& tensor) {
  if (tensor.buffer().storage_mode() == StorageMode::shared)
    Internal::state(tensor.device()).traffic().count_zero_copy(tensor.size() * size_of(tensor.dtype()));
}

/// Creates the Device for a back end. It is never destroyed, so it can be used until the process ends.
Device adopt(std::shared_ptr<Backend> backend);

/// For each kind of device that this machine lacks, its name and why.
std::vector<std::pair<std::string, std::string>> missing_backends();

/// A pooled buffer that `queue` will be the first to use. Even under capture, it may reuse memory that `queue` used
/// last.
Buffer allocate_for(const Queue& queue, const Device& device, int64_t bytes);

/// A buffer outside the pool. See `BufferPool::allocate`.
Buffer allocate_unpooled(const Device& device, int64_t bytes);

/// The `owner` that `Buffer::wrap` was given, or null.
std::shared_ptr<void> owner_of(const Buffer& buffer);

/// The caller's host memory as a buffer of `device`.
Buffer register_host(const Device& device, void* data, int64_t bytes);

}  // namespace baton
