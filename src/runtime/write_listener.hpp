// Tells the library that owns some memory when Baton writes it. PyTorch's autograd, for one, must know that a tensor
// which it saved has changed.
#pragma once

#include <functional>
#include <memory>

#include "backend/queue.hpp"
#include "baton/buffer.hpp"

namespace baton {

/// Called on the thread that asks for a write, before the write is queued. It is the user's code, so hold no Mutex.
using WriteListener = std::shared_ptr<const std::function<void()>>;

/// An owner for `Buffer::wrap` that holds `owner`, and gives the buffer a listener.
std::shared_ptr<void> with_write_listener(std::shared_ptr<void> owner, std::function<void()> on_write);

/// The bytes of another buffer, whose listener it shares.
class AliasedMemory : public Memory {
 public:
  virtual const Buffer& original() const = 0;
};

/// Null if the buffer has none.
WriteListener write_listener_of(const Buffer& buffer);

/// Calls the buffer's listener, if it has one.
void note_write(const Buffer& buffer);

}  // namespace baton
