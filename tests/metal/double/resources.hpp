// The objects that devices, command buffers and MPS share.
#pragma once

#include <deque>
#include <memory>

#include "metal/double/shaders.hpp"

namespace baton::metal::imitation {

struct Device : Object {
  Profile profile;
  Uint number = 0;
};

struct Buffer : Object {
  Uint storage = 0;
  std::span<std::byte> on_gpu;
  std::span<std::byte> on_host;  ///< Another copy if it is managed, and empty if it is private.
  std::vector<std::shared_ptr<std::byte>> owned;

  /// Requires the range to lie inside.
  std::span<std::byte> range(Uint offset, Uint bytes) const;
};

struct PipelineState : Object {
  Kernel kernel;
  Profile profile;
};

struct CommandBuffer;

struct CommandQueue : Object {
  Held<Device> device;
  std::deque<CommandBuffer*> committed;  ///< Retained, until they have run.
  int unfinished = 0;
};

struct CommandBuffer : Object {
  ~CommandBuffer() override;

  /// Requires that it is not committed, and that no encoder is open.
  void add(std::function<void()> command);
  void commit();

  Held<CommandQueue> queue;
  std::vector<std::function<void()>> commands;
  Uint status = 0;
  bool has_open_encoder = false;
  int polls = 0;
  Int error_code = 0;
  std::string error_text = "injected failure";
  double start_time = 0;
  double end_time = 0;
};

CommandBuffer& make_command_buffer(CommandQueue& queue);

}  // namespace baton::metal::imitation
