// A piece of memory that remembers which streams used it last. That one record orders work across streams, lets the
// pool reuse memory at once, and keeps memory alive under queued work.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "baton/buffer.hpp"
#include "core/mutex.hpp"
#include "runtime/stream_state.hpp"

namespace baton {

enum class Access : bool { read, write };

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

  /// Has `stream` wait for the work on other streams that its access would race with.
  void order_before(Access access, StreamState& stream);
  void record_use(Access access, StreamState& stream, StreamState::Ticket ticket);

  /// Has the host wait for all work on it.
  void wait_until_idle();

  /// For the pool, which so lends it without allocating.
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

  /// The same for a buffer that the caller never sees. A captured graph may run at any later time, so then it is kept.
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
