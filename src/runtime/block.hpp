// Hazard tracking between streams.
//
// Work on a GPU is asynchronous, so a buffer may still be in use when another stream wants it, or when it is freed.
// Each Block records the streams that last read and wrote it. That record makes one stream wait for another, lets the
// pool reuse a freed block at once, and keeps memory alive until queued work has finished.
//
// An event is recorded only when somebody has to wait, since most buffers stay on one stream. The trap is that by then
// the caller may be capturing that stream into a graph of their own, where it can't be fenced: see `can_fence`.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "baton/buffer.hpp"
#include "core/mutex.hpp"
#include "runtime/stream_state.hpp"

namespace baton {

enum class Access : bool { read, write };

/// One allocation and its pending uses. Any thread that queues work on it may call in: `mutex_` guards `uses_`.
class Block {
 public:
  Block(std::unique_ptr<Memory> memory, int64_t bytes, StorageMode mode)
      : memory_(std::move(memory)), bytes_(bytes), mode_(mode) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  /// Waits for the work that uses it. If that is on a stream which is now being captured, the memory is never freed.
  ~Block();

  const Memory& memory() const { return *memory_; }
  int64_t bytes() const { return bytes_; }
  StorageMode mode() const { return mode_; }

  /// Makes `stream` wait for the work on other streams that this access would race with.
  void order_before(Access access, StreamState& stream);
  void record_use(Access access, StreamState& stream, StreamState::Ticket ticket);

  /// Blocks the calling thread until all work on it has finished.
  void wait_until_idle();

  /// A stream that has unfinished work on it and is now being captured, so that nobody can wait for that work. Null
  /// if there is none, other than that of `ignored`. Only the block's sole owner may call it.
  StreamState* capturing_stream(const Queue* ignored = nullptr) const;

  /// Holds the control block of the shared_ptr that the pool hands out, so that reusing a block allocates nothing.
  alignas(std::max_align_t) std::array<std::byte, 64> control_block_storage;

 private:
  struct Use {
    std::shared_ptr<StreamState> stream;
    StreamState::Ticket ticket;
    Access access;
  };

  std::unique_ptr<Memory> memory_;
  int64_t bytes_;
  StorageMode mode_;
  Mutex mutex_;
  std::vector<Use> uses_;  ///< The last write, and since then each stream's last read.
};

/// One piece of work on a stream. Name its buffers, queue the work, and let this go out of scope.
class Submission {
 public:
  explicit Submission(StreamState& stream);
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission();

  /// The buffer must outlive this.
  void use(const Buffer& buffer, Access access) {
    if (is_tracked_) track(buffer, access);
  }

  /// As `use`, for a temporary that the caller never sees. Under capture it is never freed, since the captured graph
  /// may run at any later time.
  void use_scratch(const Buffer& buffer);

  Queue& queue() const { return stream_.queue(); }
  bool is_capturing() const { return is_capturing_; }

 private:
  void track(const Buffer& buffer, Access access);

  StreamState& stream_;
  bool is_capturing_;
  bool is_tracked_;
  std::vector<std::pair<Block*, Access>> uses_;
};

}  // namespace baton
