// A queue, and how much of its work is known to be done.
#pragma once

#include <atomic>

#include "backend/queue.hpp"
#include "core/mutex.hpp"

namespace baton {

class DeviceState;

class StreamState : public std::enable_shared_from_this<StreamState> {
 public:
  /// Numbers the pieces of work on a stream, in order.
  using Ticket = std::uint64_t;

  StreamState(DeviceState& device, std::unique_ptr<Queue> queue) : device_(device), queue_(std::move(queue)) {}

  DeviceState& device() const { return device_; }
  Queue& queue() const { return *queue_; }

  /// For work that has just been queued.
  Ticket issue_ticket() { return ++issued_; }
  bool is_known_done(Ticket ticket) const { return ticket <= done_; }

  void synchronize();

  /// An event after all work with a ticket.
  std::shared_ptr<const Event> fence();
  /// Not while it is being captured: waiting for that event would spoil the capture.
  bool can_fence();

  /// The caller's handle may be destroyed after this, while buffers still remember work on it.
  void retire();

 private:
  DeviceState& device_;
  std::unique_ptr<Queue> queue_;
  std::atomic<Ticket> issued_{0};
  std::atomic<Ticket> done_{0};
  Mutex mutex_;
  std::shared_ptr<const Event> last_event_;
};

}  // namespace baton
