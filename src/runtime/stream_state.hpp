// A queue, and how much of its work is known to be done.
#pragma once

#include <atomic>

#include "backend/queue.hpp"
#include "core/mutex.hpp"

namespace baton {

class DeviceState;

/// Any thread may call it. The ticket counters are atomic and only grow, and `mutex_` guards `last_event_`.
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
  /// Blocks until the work of `ticket` is done, also on a retired stream. Throws InvalidArgument unless `can_fence`.
  void wait_for(Ticket ticket);

  /// An event that follows all the work queued so far. Throws InvalidArgument unless `can_fence`.
  std::shared_ptr<const Event> fence();
  /// False while the stream is being captured. The event would become part of the capture, and waiting for it would
  /// pull the waiting stream in too, or invalidate the capture.
  bool can_fence();

  /// Records a final event on a wrapped stream. The caller may then destroy the native stream, although blocks still
  /// refer to work on it.
  void retire();

 private:
  void note_done(Ticket ticket);

  DeviceState& device_;
  std::unique_ptr<Queue> queue_;
  std::atomic<Ticket> issued_{0};
  std::atomic<Ticket> done_{0};
  Mutex mutex_;
  std::shared_ptr<const Event> last_event_;
};

}  // namespace baton
