#include "runtime/block.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// If there is no memory to record a use, waiting for the work makes the record unnecessary.
void wait_instead_of_recording(StreamState& stream) {
  try {
    stream.synchronize();
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "a stream failed: {}", error.what());
  }
}

}  // namespace

Block::~Block() {
  try {
    if (const StreamState* stream = capturing_stream()) {
      stream->device().keep_for_captured_work(std::move(memory_));
    } else {
      wait_until_idle();
    }
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "the work on a freed buffer failed: {}", error.what());
  }
}

StreamState* Block::capturing_stream(const Queue* ignored) const {
  const auto blocked = std::ranges::find_if(uses_, [&](const Use& use) {
    return &use.stream->queue() != ignored && !use.stream->is_known_done(use.ticket) && !use.stream->can_fence();
  });
  return blocked == uses_.end() ? nullptr : blocked->stream.get();
}

void Block::order_before(Access access, StreamState& stream) {
  const std::scoped_lock lock{mutex_};
  // A stream that is already among the uses has already waited for the last write.
  const bool is_on_record = std::ranges::any_of(uses_, [&](const Use& use) { return use.stream.get() == &stream; });
  if (access == Access::read && is_on_record) return;
  for (const Use& use : uses_) {
    const bool races = use.stream.get() != &stream && (access == Access::write || use.access == Access::write);
    if (races && !use.stream->is_known_done(use.ticket)) stream.queue().wait_for(*use.stream->fence());
  }
}

void Block::record_use(Access access, StreamState& stream, StreamState::Ticket ticket) {
  const std::scoped_lock lock{mutex_};
  const auto is_own = [&](const Use& use) { return use.stream.get() == &stream && use.access == access; };
  std::erase_if(uses_, [&](const Use& use) {
    return !is_own(use) && (access == Access::write || use.stream->is_known_done(use.ticket));
  });
  if (const auto own = std::ranges::find_if(uses_, is_own); own != uses_.end()) {
    own->ticket = std::max(own->ticket, ticket);
  } else {
    uses_.push_back({stream.shared_from_this(), ticket, access});
  }
}

void Block::wait_until_idle() {
  const std::scoped_lock lock{mutex_};
  for (const Use& use : uses_) use.stream->wait_for(use.ticket);
  uses_.clear();
}

Submission::Submission(StreamState& stream)
    : stream_(stream),
      is_capturing_(!stream.device().is_host() && stream.queue().is_capturing()),
      is_tracked_(!stream.device().is_host() && !is_capturing_) {}

Submission::~Submission() {  // NOLINT(bugprone-exception-escape): a stream always has a shared owner.
  if (uses_.empty()) return;
  const StreamState::Ticket ticket = stream_.issue_ticket();
  try {
    for (const auto& [block, access] : uses_) block->record_use(access, stream_, ticket);
  } catch (const std::bad_alloc&) {
    wait_instead_of_recording(stream_);
  }
}

void Submission::use_scratch(const Buffer& buffer) {
  is_capturing_ ? stream_.device().keep_for_captured_work(std::make_shared<Buffer>(buffer))
                : use(buffer, Access::write);
}

void Submission::track(const Buffer& buffer, Access access) {
  Block* block = Internal::block(buffer);
  if (block == nullptr) return;
  block->order_before(access, stream_);
  uses_.emplace_back(block, access);
}

}  // namespace baton
