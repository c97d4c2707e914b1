// Device, managed, pinned and registered memory.
#pragma once

#include "cuda/runtime/context.hpp"

namespace baton::cuda {

/// Where the current context sees `host`, or null unless that is pinned and mapped.
void* mapped_address(const void* host);

std::unique_ptr<Memory> allocate(Context& context, int64_t bytes, StorageMode mode);

/// The range may lie within one that is already registered, by Baton or by the caller.
std::unique_ptr<Memory> register_host(Context& context, void* data, int64_t bytes);

}  // namespace baton::cuda
