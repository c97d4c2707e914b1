// Buffers. On Metal an Address's base is an MTLBuffer.
#pragma once

#include "metal/runtime/context.hpp"

namespace baton::metal {

inline Id buffer_of(const Address& address) { return static_cast<Id>(address.base); }

/// See `Backend::position_of`.
int64_t position_of(const Address& address);

/// `storage` is one of the `api::storage_` constants. Throws OutOfMemory.
Ref new_buffer(const Context& context, int64_t bytes, Uint storage);

std::unique_ptr<Memory> allocate(const SharedContext& context, int64_t bytes, StorageMode mode);

/// Wraps the whole pages around the data, whose address is then an offset into them.
std::unique_ptr<Memory> register_host(const SharedContext& context, void* data, int64_t bytes);

}  // namespace baton::metal
