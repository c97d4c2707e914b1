// Encodes commands into a queue's open batch.
#pragma once

#include "metal/runtime/context.hpp"
#include "metal/runtime/timeline.hpp"

namespace baton::metal {

/// What one buffer parameter of a kernel gets: a place in a buffer, or else bytes by value, which are read-only.
/// With neither, as for an empty tensor, it gets a placeholder buffer.
struct Binding {
  Address address;
  std::span<const std::byte> bytes;
};

struct Dispatch {
  const Pipeline& pipeline;
  std::span<const Binding> bindings;
  Size groups;
  Size threads;
  Uint group_memory_bytes = 0;
};

/// Each command starts after those before it have ended, unless `allow_overlap` says otherwise. One thread uses it at
/// a time, with a pool open.
class Encoder {
 public:
  Encoder(SharedContext context, std::shared_ptr<Timeline> timeline)
      : context_(std::move(context)), timeline_(std::move(timeline)) {}

  Context& context() const { return *context_; }

  void dispatch(const Dispatch& dispatch);
  void copy(Address destination, Address source, int64_t bytes);
  void fill(Address destination, std::uint8_t byte, int64_t bytes);

  /// Nothing after this overlaps anything before it.
  void barrier();
  /// Lets the next command, if it is a dispatch, run beside those since the last barrier.
  void allow_overlap(bool is_allowed = true) { may_overlap_ = is_allowed; }

  /// For commands that others encode: the command buffer, with no encoder open.
  Id command_buffer();
  /// Goes on in `next`, if that is another command buffer, because MPSGraph committed the last.
  void continue_in(Id next);
  /// The buffer of an address that a command is about to use.
  Id use(const Address& address);
  /// A private buffer of at least `bytes`, for one command and the copies around it.
  Address scratch(int slot, int64_t bytes);

  Batch& batch();
  int command_count() const { return command_count_; }
  void commit();

 private:
  Id open_command_buffer();
  void end_compute();
  void move_bytes(const char* kernel, Address destination, Address source, std::uint8_t byte, int64_t bytes);
  template <class Encode>
  void blit(const Encode& encode);

  SharedContext context_;
  std::shared_ptr<Timeline> timeline_;
  Batch batch_;
  Ref compute_;
  int command_count_ = 0;
  bool needs_barrier_ = false;
  bool may_overlap_ = false;
  std::map<int, Ref> scratch_;
};

}  // namespace baton::metal
