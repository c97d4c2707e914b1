#include "runtime/write_listener.hpp"

#include "runtime/block.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

/// It is the deleter of a buffer's owner, so that `std::get_deleter` can tell it from any other owner.
struct ListeningOwner {
  std::shared_ptr<void> owner;
  WriteListener listener;

  void operator()(void* /*owned*/) { *this = {}; }
};

}  // namespace

std::shared_ptr<void> with_write_listener(std::shared_ptr<void> owner, std::function<void()> on_write) {
  void* const owned = owner.get();
  return {owned, ListeningOwner{std::move(owner), std::make_shared<std::function<void()>>(std::move(on_write))}};
}

WriteListener write_listener_of(const Buffer& buffer) {
  const Block* const block = Internal::block(buffer);
  if (block == nullptr) return nullptr;
  if (const auto* const alias = dynamic_cast<const AliasedMemory*>(&block->memory()))
    return write_listener_of(alias->original());
  const std::shared_ptr<void> owner = owner_of(buffer);
  const auto* const listening = std::get_deleter<ListeningOwner>(owner);
  return listening == nullptr ? nullptr : listening->listener;
}

void note_write(const Buffer& buffer) {
  if (const WriteListener listener = write_listener_of(buffer)) (*listener)();
}

}  // namespace baton
