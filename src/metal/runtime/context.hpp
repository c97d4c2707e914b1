// One device, and what its queues, buffers and routes share.
#pragma once

#include "metal/runtime/compiler.hpp"
#include "metal/runtime/gpu.hpp"
#include "metal/runtime/managed.hpp"

namespace baton::metal {

struct Context {
  explicit Context(const Ref& device) : device(device), gpu(describe_gpu(device)), compiler(device) {}

  const Ref device;
  const Gpu gpu;
  Compiler compiler;
  ManagedBuffers managed;
};

using SharedContext = std::shared_ptr<Context>;

}  // namespace baton::metal
