#include "metal/runtime/timeline.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "metal/runtime/foundation.hpp"

namespace baton::metal {
namespace {

// Failed work ends early, and must not look fast to the tuner.
constexpr double failure_seconds = 1;

bool is_finished(const Ref& command_buffer) { return api::status(command_buffer) >= api::status_completed; }

}  // namespace

Timeline::Timeline(Ref device, Ref queue) : device_(std::move(device)), queue_(std::move(queue)) {
  if (queue_ == nullptr) fail<DeviceError>("Metal can't make another command queue");
  const auto start = std::make_shared<Mark>();
  start->is_reached = true;
  last_mark_ = start;
}

Ref Timeline::new_command_buffer() const {
  Ref command_buffer = Ref::retain(api::command_buffer(queue_));
  if (command_buffer == nullptr) fail<DeviceError>("Metal can't make another command buffer");
  return command_buffer;
}

void Timeline::commit(Batch batch) {
  const auto mark = std::make_shared<Mark>();
  const std::scoped_lock lock{mutex_};
  api::commit(batch.command_buffers.back());
  mark->serial = last_mark_->serial + 1;
  last_mark_ = mark;
  flights_.push_back({std::move(batch), mark});
}

std::shared_ptr<const Mark> Timeline::last_mark() const {
  const std::scoped_lock lock{mutex_};
  return last_mark_;
}

Timeline::Flight* Timeline::oldest() {
  const std::scoped_lock lock{mutex_};
  return flights_.empty() ? nullptr : &flights_.front();
}

void Timeline::retire_finished() {
  const std::unique_lock lock{retiring_, std::try_to_lock};
  if (!lock.owns_lock()) return;
  const AutoreleasePool pool;
  while (Flight* flight = oldest()) {
    if (!std::ranges::all_of(flight->batch.command_buffers, is_finished)) return;
    retire(*flight);
  }
}

void Timeline::retire_until(const Mark& mark) {
  // The lock is taken for one batch at a time, so that a wait for early work does not sit behind one for late work.
  while (!mark.is_reached) {
    const std::scoped_lock lock{retiring_};
    if (mark.is_reached) return;
    const AutoreleasePool pool;
    Flight& flight = *oldest();
    for (const Ref& command_buffer : flight.batch.command_buffers) api::wait_until_completed(command_buffer);
    retire(flight);
  }
}

void Timeline::retire(Flight& flight) {
  const std::vector<Ref>& command_buffers = flight.batch.command_buffers;
  const auto failed =
      std::ranges::find_if(command_buffers, [](const Ref& one) { return api::status(one) == api::status_error; });
  if (failed != command_buffers.end()) {
    note_failure(flight, api::command_error(*failed));
    busy_seconds_ += failure_seconds;
  } else if (const double start = api::gpu_start_time(command_buffers.front()); start > 0) {
    // Batches may overlap, and one without commands has no times.
    const double end = std::max(api::gpu_end_time(command_buffers.back()), last_end_time_);
    busy_seconds_ += std::max(end - std::max(start, last_end_time_), 0.0);
    last_end_time_ = end;
  }
  flight.batch.managed.clear();
  for (const std::function<void()>& action : flight.batch.afterwards) action();
  flight.batch = {};

  const std::scoped_lock lock{mutex_};
  flight.mark->busy_seconds = busy_seconds_;
  flight.mark->is_reached = true;
  flights_.pop_front();
}

void Timeline::note_failure(const Flight& flight, Id error) {
  const std::string message = formatted("work on {} failed: {}", text_of(api::device_name(device_)), reason_of(error));
  const bool lacks_memory = error != nullptr && api::error_code(error) == api::error_out_of_memory;
  const std::scoped_lock lock{mutex_};
  failures_.push_back(
      {flight.mark->serial,
       lacks_memory ? std::make_exception_ptr(OutOfMemory{message}) : std::make_exception_ptr(DeviceError{message}),
       flight.batch.authors});
}

void Timeline::report_failure(const Mark& mark, bool acknowledge) {
  const std::thread::id self = std::this_thread::get_id();
  const std::scoped_lock lock{mutex_};
  std::exception_ptr first;
  for (Failure& failure : failures_) {
    if (failure.serial > mark.serial || (failure.is_acknowledged && !failure.unaware.contains(self))) continue;
    if (!first) first = failure.error;
    if (!acknowledge) break;
    failure.is_acknowledged = true;
    failure.unaware.erase(self);
  }
  std::erase_if(failures_, [](const Failure& failure) { return failure.is_acknowledged && failure.unaware.empty(); });
  if (first) std::rethrow_exception(first);
}

void Timeline::order_before(Id command_buffer) {
  // The event is signalled from a command buffer of its own, because one that fails may never signal its events.
  const std::scoped_lock lock{signalling_};
  if (event_ == nullptr) event_ = api::new_event(device_);
  if (event_ == nullptr) fail<DeviceError>("Metal can't make another event");
  const Ref signal = new_command_buffer();
  api::encode_signal(signal, event_, ++signals_);
  api::commit(signal);
  api::encode_wait(command_buffer, event_, signals_);
}

}  // namespace baton::metal
