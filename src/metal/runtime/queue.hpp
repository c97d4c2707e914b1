// A queue gathers commands into a batch. It commits the batch when that is full, or before anything could wait for it.
#pragma once

#include "core/mutex.hpp"
#include "metal/runtime/encoder.hpp"

namespace baton::metal {

class MetalQueue final : public Queue {
 public:
  /// Over the caller's MTLCommandQueue, or over a new one if that is null.
  explicit MetalQueue(const SharedContext& context, Id native = nullptr);
  ~MetalQueue() override;

  /// Calls `encode` with the queue's Encoder, which no other thread has meanwhile. Calls may nest.
  template <class Encode>
  void encode(const Encode& encode) const {
    const AutoreleasePool pool;
    const CriticalSection section;
    const std::scoped_lock lock{mutex_};
    ++depth_;
    try {
      encode(encoder_);
    } catch (...) {
      encoder_.allow_overlap(false);
      --depth_;
      throw;
    }
    finish_encoding();
  }

  /// `queue` is one that this back end made.
  static MetalQueue& of(Queue& queue) { return static_cast<MetalQueue&>(queue); }

  void copy(Address destination, Address source, int64_t bytes) override;
  void fill(Address destination, std::uint8_t byte, int64_t bytes) override;
  void upload(Address destination, const void* source, int64_t bytes) override;
  void download(void* destination, Address source, int64_t bytes) override;
  std::shared_ptr<const Event> record(Timing timing) override;
  void wait_for(const Event& event) override;
  void synchronize() override;
  bool is_capturing() const override { return false; }
  void* native() const override;

 private:
  void finish_encoding() const;
  std::shared_ptr<const Mark> flush();

  std::shared_ptr<Timeline> timeline_;
  mutable std::recursive_mutex mutex_;
  mutable Encoder encoder_;
  mutable int depth_ = 0;
  /// Whether the user also has the MTLCommandQueue. Work that they commit must come after ours, so nothing is batched.
  mutable bool is_shared_;
};

}  // namespace baton::metal
