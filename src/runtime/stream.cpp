#include "core/log.hpp"
#include "runtime/device_state.hpp"

namespace baton {

void StreamState::synchronize() {
  const Ticket before = issued_;
  queue_->synchronize();
  note_done(before);
}

void StreamState::wait_for(Ticket ticket) {
  if (is_known_done(ticket)) return;
  // This is cheaper than an event, but a wrapped stream could be retired and destroyed during the wait.
  if (this == &Internal::state(device_.stream()) && can_fence()) return synchronize();
  const Ticket before = issued_;
  fence()->wait();
  note_done(before);
}

void StreamState::note_done(Ticket ticket) {
  for (Ticket done = done_; done < ticket && !done_.compare_exchange_weak(done, ticket);) {
  }
}

std::shared_ptr<const Event> StreamState::fence() {
  const std::scoped_lock lock{mutex_};
  if (last_event_) return last_event_;
  if (queue_->is_capturing()) {
    fail(
        "a tensor was last used on a stream that is now being captured, so other work can't wait for it. "
        "Call synchronize on that Baton stream before the capture begins");
  }
  return queue_->record(Timing::off);
}

bool StreamState::can_fence() {
  const std::scoped_lock lock{mutex_};
  return last_event_ || !queue_->is_capturing();
}

void StreamState::retire() {
  const std::scoped_lock lock{mutex_};
  try {
    if (!is_known_done(issued_) && !queue_->is_capturing()) last_event_ = queue_->record(Timing::off);
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "a wrapped stream failed: {}", error.what());
  }
  if (!last_event_) done_ = issued_.load();
}

Stream::Stream(const Device& device)
    : state_(std::make_shared<StreamState>(Internal::state(device), Internal::state(device).backend().make_queue())) {}

Stream Stream::wrap(const Device& device, void* native) {
  const auto state =
      std::make_shared<StreamState>(Internal::state(device), Internal::state(device).backend().wrap_queue(native));
  return Stream{{state.get(), [state](StreamState* last_handle) { last_handle->retire(); }}};
}

Device Stream::device() const { return Internal::handle(state_->device()); }

void* Stream::native() const { return state_->queue().native(); }

void Stream::synchronize() const { state_->synchronize(); }

}  // namespace baton
