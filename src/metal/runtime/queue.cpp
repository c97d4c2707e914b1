#include "metal/runtime/queue.hpp"

#include <cstring>

#include "core/log.hpp"
#include "metal/runtime/memory.hpp"

namespace baton::metal {
namespace {

// Enough to spread the cost of a command buffer, and few enough that the GPU starts while the rest is encoded.
constexpr int commands_in_a_batch = 48;

// Transfers go through shared buffers of at most this size.
constexpr int64_t staging_bytes = int64_t{64} << 20;

struct MetalEvent final : Event {
  MetalEvent(std::shared_ptr<Timeline> timeline, std::shared_ptr<const Mark> mark)
      : timeline(std::move(timeline)), mark(std::move(mark)) {}

  bool is_done() const override {
    if (!mark->is_reached) timeline->retire_finished();
    return mark->is_reached;
  }

  void wait() const override {
    timeline->retire_until(*mark);
    timeline->report_failure(*mark, false);
  }

  double seconds_since(const Event& earlier) const override {
    return mark->busy_seconds - static_cast<const MetalEvent&>(earlier).mark->busy_seconds;
  }

  std::shared_ptr<Timeline> timeline;
  std::shared_ptr<const Mark> mark;
};

Ref command_queue_for(const Context& context, Id native) {
  const AutoreleasePool pool;
  if (native == nullptr) return api::new_command_queue(context.device);
  if (api::registry_id(api::queue_device(native)) != api::registry_id(context.device)) {
    fail("the command queue is not one of {}", context.gpu.name);
  }
  return Ref::retain(native);
}

}  // namespace

MetalQueue::MetalQueue(const SharedContext& context, Id native)
    : timeline_(std::make_shared<Timeline>(context->device, command_queue_for(*context, native))),
      encoder_(context, timeline_),
      is_shared_(native != nullptr) {}

MetalQueue::~MetalQueue() {
  try {
    synchronize();
  } catch (const std::exception& error) {
    log_message(LogLevel::warning, "the last work of a stream failed: {}", error.what());
  }
}

void MetalQueue::finish_encoding() const {
  --depth_;
  if (encoder_.command_count() >= commands_in_a_batch || (is_shared_ && depth_ == 0)) encoder_.commit();
  if (encoder_.command_count() == 0 && depth_ == 0) timeline_->retire_finished();
}

std::shared_ptr<const Mark> MetalQueue::flush() {
  encode([&](Encoder& encoder) {
    // Even an empty batch ends after what the caller has committed.
    if (is_shared_) encoder.batch();
    encoder.commit();
  });
  return timeline_->last_mark();
}

void MetalQueue::copy(Address destination, Address source, int64_t bytes) {
  encode([&](Encoder& encoder) { encoder.copy(destination, source, bytes); });
}

void MetalQueue::fill(Address destination, std::uint8_t byte, int64_t bytes) {
  encode([&](Encoder& encoder) { encoder.fill(destination, byte, bytes); });
}

void MetalQueue::upload(Address destination, const void* source, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += staging_bytes) {
    const int64_t part = std::min(bytes - done, staging_bytes);
    encode([&](Encoder& encoder) {
      const Ref staging = new_buffer(encoder.context(), part, api::storage_shared);
      std::memcpy(api::contents(staging), static_cast<const std::byte*>(source) + done, part);
      encoder.copy(destination + done, {static_cast<Id>(staging)}, part);
      if (part == staging_bytes) encoder.commit();
    });
  }
}

void MetalQueue::download(void* destination, Address source, int64_t bytes) {
  // All staging buffers are allocated first. If that throws, the caller won't wait, so no copy may have been queued.
  std::vector<Ref> stages;
  for (int64_t done = 0; done < bytes; done += staging_bytes) {
    stages.push_back(new_buffer(encoder_.context(), std::min(bytes - done, staging_bytes), api::storage_shared));
  }
  encode([&](Encoder& encoder) {
    for (int64_t i = 0; i < std::ssize(stages); ++i) {
      const auto part = static_cast<int64_t>(api::buffer_length(stages[i]));
      encoder.copy({static_cast<Id>(stages[i])}, source + i * staging_bytes, part);
    }
    encoder.batch().afterwards.emplace_back([destination, stages] {
      for (int64_t i = 0; i < std::ssize(stages); ++i) {
        std::memcpy(static_cast<std::byte*>(destination) + i * staging_bytes, api::contents(stages[i]),
                    api::buffer_length(stages[i]));
      }
    });
  });
}

std::shared_ptr<const Event> MetalQueue::record(Timing /*timing*/) {
  return std::make_shared<MetalEvent>(timeline_, flush());
}

void MetalQueue::wait_for(const Event& event) {
  const std::shared_ptr<Timeline>& other = static_cast<const MetalEvent&>(event).timeline;
  if (other == timeline_ || event.is_done()) return;
  encode([&](Encoder& encoder) { other->order_before(encoder.command_buffer()); });
}

void MetalQueue::synchronize() {
  const std::shared_ptr<const Mark> mark = flush();
  timeline_->retire_until(*mark);
  timeline_->report_failure(*mark, true);
}

void* MetalQueue::native() const {
  encode([&](Encoder&) { is_shared_ = true; });
  return timeline_->queue();
}

}  // namespace baton::metal
