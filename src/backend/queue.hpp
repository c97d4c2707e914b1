// The back-end interface: memory, and the queues (CUDA streams, Metal command queues) that order work on it.
#pragma once

#include <cstddef>
#include <memory>

#include "core/arithmetic.hpp"

namespace baton {

/// A place in a device's memory. `base` is the back end's handle of an allocation: a pointer on the CPU and on CUDA,
/// and a buffer object on Metal, which is why the offset stays apart.
struct Address {
  void* base = nullptr;
  int64_t offset = 0;  ///< In bytes.

  /// For back ends whose handles are pointers.
  std::byte* pointer() const { return static_cast<std::byte*>(base) + offset; }

  Address operator+(int64_t bytes) const { return {base, offset + bytes}; }
  friend bool operator==(const Address&, const Address&) = default;
};

/// Allocations and workspaces are aligned to this many bytes.
inline constexpr int64_t allocation_alignment = 256;

/// An allocation, or a registration of host memory. No queued work may still use it when it is destroyed.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual Address address() const = 0;

  /// The same bytes as the host sees them, or null if it can't.
  virtual std::byte* host() const = 0;
};

/// A point in a queue.
class Event {
 public:
  virtual ~Event() = default;

  virtual bool is_done() const = 0;
  /// Throws DeviceError if the work before the event failed. `is_done` need not report that.
  virtual void wait() const = 0;

  /// On the device's clock. Both events are timed, done, and of one queue.
  virtual double seconds_since(const Event& earlier) const = 0;
};

enum class Timing : bool { off, on };

/// Runs work in the order given. The CPU's queue runs it synchronously on the caller's thread, and a GPU's queue runs
/// it asynchronously. Any thread may call at any time. Failures throw DeviceError.
class Queue {
 public:
  virtual ~Queue() = default;

  /// The two ranges don't overlap.
  virtual void copy(Address destination, Address source, int64_t bytes) = 0;
  virtual void fill(Address destination, std::uint8_t byte, int64_t bytes) = 0;

  /// To and from any host memory, which the caller leaves alone until it has waited for the queue. A download may
  /// block until the data has arrived.
  virtual void upload(Address destination, const void* source, int64_t bytes) = 0;
  virtual void download(void* destination, Address source, int64_t bytes) = 0;

  virtual std::shared_ptr<const Event> record(Timing timing) = 0;

  /// Later work of this queue starts after `event`, which is of the same device. The host does not wait.
  virtual void wait_for(const Event& event) = 0;

  virtual void synchronize() = 0;

  /// Whether the queue's owner is capturing it into a graph of their own, so that nothing may be timed or waited for.
  virtual bool is_capturing() const = 0;

  /// While it is capturing: a number that no other capture has.
  virtual std::uint64_t capture_id() const { return 0; }

  /// The platform's handle, such as a CUstream. Null on the CPU.
  virtual void* native() const = 0;
};

}  // namespace baton
