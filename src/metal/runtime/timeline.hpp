// The work that a queue has committed: waiting for it, timing it, and reporting what failed.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "core/mutex.hpp"
#include "metal/runtime/api.hpp"

namespace baton::metal {

/// Commands that are committed together.
struct Batch {
  std::vector<Ref> command_buffers;  ///< One, unless MPSGraph committed it and went on in another.
  std::vector<Ref> kept;             ///< What the commands need, beyond the buffers that Metal retains.
  std::set<std::shared_ptr<const Ref>> managed;
  std::vector<std::function<void()>> afterwards;
  std::set<std::thread::id> authors;
};

/// The end of a batch.
struct Mark {
  std::atomic<bool> is_reached{false};
  Uint serial = 0;
  double busy_seconds = 0;  ///< For how long the GPU has run this queue's work so far. Set once it is reached.
};

class Timeline {
 public:
  Timeline(Ref device, Ref queue);

  Id queue() const { return queue_; }

  /// Throws DeviceError.
  Ref new_command_buffer() const;

  void commit(Batch batch);
  std::shared_ptr<const Mark> last_mark() const;

  /// A batch is retired once it and all earlier ones are done: its completion actions run, and it releases what it
  /// kept.
  void retire_finished();
  void retire_until(const Mark& mark);

  /// Throws for the first failure up to `mark` that this thread has yet to acknowledge. Every thread that had work in a
  /// failed batch must acknowledge it. Otherwise one thread could consume the error while another uses a wrong result.
  void report_failure(const Mark& mark, bool acknowledge);

  /// Has `command_buffer`, which is of another queue, wait for all that is committed here.
  void order_before(Id command_buffer);

 private:
  struct Flight {
    Batch batch;
    std::shared_ptr<Mark> mark;
  };

  struct Failure {
    Uint serial;
    std::exception_ptr error;
    std::set<std::thread::id> unaware;
    bool is_acknowledged = false;
  };

  Flight* oldest();
  void retire(Flight& flight);
  void note_failure(const Flight& flight, Id error);

  Ref device_;
  Ref queue_;

  mutable Mutex mutex_;
  std::deque<Flight> flights_;
  std::shared_ptr<const Mark> last_mark_;
  std::vector<Failure> failures_;

  Mutex retiring_;
  double busy_seconds_ = 0;
  double last_end_time_ = 0;

  Mutex signalling_;
  Ref event_;
  Uint signals_ = 0;
};

}  // namespace baton::metal
