// Queues, command buffers, events and encoders.
#include <algorithm>
#include <chrono>
#include <cstring>

#include "metal/double/resources.hpp"

namespace baton::metal::imitation {
namespace {

constexpr Uint status_committed = 2;
constexpr Int error_page_fault = 3;
constexpr int most_unfinished = 64;
constexpr Uint faulty_blit_bytes = Uint{1} << 32;

struct Signal : Object {
  Uint value = 0;
  std::map<Uint, CommandQueue*> givers;
};

struct CommandEncoder : Object {
  ~CommandEncoder() override { require(!is_open, "an encoder is released without endEncoding"); }

  void open(CommandBuffer& owner) {
    owner.add([] {});
    owner.has_open_encoder = is_open = true;
    buffer = &owner;
  }

  void add(std::function<void()> command) {
    require(is_open, "an encoder is used after endEncoding");
    unordered.push_back(std::move(command));
  }

  void order() {
    require(is_open, "an encoder is used after endEncoding");
    buffer->commands.insert(buffer->commands.end(), unordered.rbegin(), unordered.rend());
    unordered.clear();
  }

  void end() {
    order();
    buffer->has_open_encoder = is_open = false;
  }

  Held<CommandBuffer> buffer;
  std::vector<std::function<void()>> unordered;
  bool is_open = false;
};

struct BlitEncoder : CommandEncoder {};

struct Bound {
  Held<Buffer> buffer;
  std::shared_ptr<std::vector<std::byte>> copy;
  std::span<std::byte> bytes;
};

struct ComputeEncoder : CommandEncoder {
  bool is_concurrent = false;
  Held<PipelineState> pipeline;
  std::map<Uint, Bound> bound;
  Uint group_memory_bytes = 0;
};

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void run_oldest(CommandQueue& queue) {
  require(!queue.committed.empty(), "a wait that can never end");
  CommandBuffer& buffer = *queue.committed.front();
  queue.committed.pop_front();
  if (Faults& faults = world().faults; faults.failing_command_buffers > 0) {
    --faults.failing_command_buffers;
    buffer.error_code = faults.error_code;
  }
  buffer.start_time = buffer.commands.empty() ? 0 : now();
  for (const auto& command : std::exchange(buffer.commands, {})) {
    if (buffer.error_code == 0) command();
  }
  buffer.end_time = buffer.start_time == 0 ? 0 : now();
  buffer.status = buffer.error_code == 0 ? api::status_completed : api::status_error;
  --queue.unfinished;
  release(&buffer);
}

void finish(CommandBuffer& buffer) {
  require(buffer.status >= status_committed, "a wait for a command buffer that is not committed");
  while (buffer.status == status_committed) run_oldest(*buffer.queue);
}

double valid_time(const CommandBuffer& buffer, double time) {
  require(buffer.status > status_committed, "the GPU's times are read before it has finished");
  return time;
}

void implement_command_buffers() {
  implement<Device>(api::new_command_queue, [](Device& self) {
    auto* queue = new CommandQueue;
    queue->device = &self;
    return queue;
  });
  implement<Device>(api::new_event, [](Device&) { return new Signal; });
  implement<CommandQueue>(api::queue_device, [](CommandQueue& self) -> Id { return self.device; });
  implement<CommandQueue>(api::command_buffer, [](CommandQueue& self) { return &make_command_buffer(self); });
  implement<CommandBuffer>(api::encode_signal, [](CommandBuffer& self, Id event, Uint value) {
    as<Signal>(event).givers[value] = self.queue;
    self.add([signal = Held<Signal>{event}, value] { signal->value = std::max(signal->value, value); });
  });
  implement<CommandBuffer>(api::encode_wait, [](CommandBuffer& self, Id event, Uint value) {
    self.add([signal = Held<Signal>{event}, value] {
      require(signal->givers.contains(value), "a wait for a signal that nobody gives");
      while (signal->value < value) run_oldest(*signal->givers[value]);
    });
  });
  implement<CommandBuffer>(api::commit, [](CommandBuffer& self) { self.commit(); });
  implement<CommandBuffer>(api::wait_until_completed, [](CommandBuffer& self) {
    ++world().counts.waits;
    finish(self);
  });
  implement<CommandBuffer>(api::status, [](CommandBuffer& self) {
    // Whoever keeps asking is waiting too.
    constexpr int patience = 16;
    if (self.status == status_committed && ++self.polls > patience) finish(self);
    return self.status;
  });
  implement<CommandBuffer>(api::command_error, [](CommandBuffer& self) {
    return self.error_code == 0 ? nullptr : make_failure(self.error_code, self.error_text);
  });
  implement<CommandBuffer>(api::gpu_start_time, [](CommandBuffer& self) { return valid_time(self, self.start_time); });
  implement<CommandBuffer>(api::gpu_end_time, [](CommandBuffer& self) { return valid_time(self, self.end_time); });
}

void implement_blits() {
  implement<CommandBuffer>(api::blit_encoder, [](CommandBuffer& self) {
    auto& encoder = temporary<BlitEncoder>();
    encoder.open(self);
    return &encoder;
  });
  implement<BlitEncoder>(api::end_encoding, [](BlitEncoder& self) { self.end(); });
  implement<BlitEncoder>(api::blit_copy, [](BlitEncoder& self, Id from, Uint from_at, Id to, Uint to_at, Uint bytes) {
    require(bytes > 0 && (from_at | to_at | bytes) % 4 == 0, "a blit is empty, or not in multiples of 4 bytes");
    require(bytes < faulty_blit_bytes, "a blit of 4 GiB or more gives wrong bytes");
    require(from != to || from_at + bytes <= to_at || to_at + bytes <= from_at, "a blit's ranges overlap");
    ++world().counts.blits;
    self.add([kept = std::array<Held<>, 2>{from, to}, source = as<Buffer>(from).range(from_at, bytes),
              destination = as<Buffer>(to).range(to_at, bytes)] { std::ranges::copy(source, destination.begin()); });
  });
  implement<BlitEncoder>(api::blit_fill, [](BlitEncoder& self, Id to, Range range, std::uint8_t byte) {
    require(range.length > 0 && (range.location | range.length) % 4 == 0, "a fill is not in multiples of 4 bytes");
    require(range.length < faulty_blit_bytes, "a blit of 4 GiB or more gives wrong bytes");
    ++world().counts.blits;
    self.add([kept = Held<>{to}, bytes = as<Buffer>(to).range(range.location, range.length), byte] {
      std::ranges::fill(bytes, std::byte{byte});
    });
  });
  implement<BlitEncoder>(api::blit_synchronize, [](BlitEncoder& self, Id resource) {
    require(as<Buffer>(resource).storage == api::storage_managed, "synchronizeResource: needs managed storage");
    self.add([buffer = Held<Buffer>{resource}] { std::ranges::copy(buffer->on_gpu, buffer->on_host.begin()); });
  });
}

void bind(ComputeEncoder& encoder, Uint index, Bound bound) {
  require(encoder.is_open && index < 31, "a buffer index is above 30, or its encoder has ended");
  encoder.bound[index] = std::move(bound);
}

void dispatch(ComputeEncoder& encoder, const Size& groups, const Size& threads) {
  require(encoder.pipeline != nullptr, "a dispatch without a pipeline");
  const Profile& profile = encoder.pipeline->profile;
  const Uint group_size = threads.width * threads.height * threads.depth;
  require(group_size > 0 && group_size <= profile.max_threads, "a threadgroup is empty or too large");
  require(groups.width * groups.height * groups.depth > 0, "a dispatch of no threadgroups");

  Launch launch{encoder.pipeline->kernel, {}, encoder.group_memory_bytes, groups, threads, profile.simd_width};
  for (const Parameter& parameter : launch.kernel.parameters) {
    require(parameter.attribute != "threadgroup" || launch.group_memory_bytes > 0, "threadgroup memory is not set");
    if (parameter.attribute != "buffer") continue;
    require(encoder.bound.contains(parameter.index), "a buffer parameter is not bound");
    const std::span<std::byte> bytes = launch.buffers[parameter.index] = encoder.bound[parameter.index].bytes;
    require(!parameter.is_writable || !encoder.bound[parameter.index].copy,
            "setBytes: is bound to a writable parameter");
    require(bytes.size() >= parameter.size, "a binding is shorter than its parameter's type");
    const Uint alignment = std::min<Uint>(parameter.size & -parameter.size, 16);
    require(reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment == 0, "a binding is not aligned to its type");
  }
  ++world().counts.dispatches;
  encoder.add([launch, kept = encoder.bound, owner = static_cast<CommandBuffer*>(encoder.buffer)] {
    std::string fault = run_threads(launch);
    if (fault.empty()) return;
    owner->error_code = error_page_fault;
    owner->error_text = std::move(fault);
  });
  if (!encoder.is_concurrent) encoder.order();
}

void implement_compute() {
  implement<CommandBuffer>(api::compute_encoder, [](CommandBuffer& self, Uint type) {
    auto& encoder = temporary<ComputeEncoder>();
    encoder.open(self);
    encoder.is_concurrent = type == api::dispatch_concurrent;
    return &encoder;
  });
  implement<ComputeEncoder>(api::end_encoding, [](ComputeEncoder& self) { self.end(); });
  implement<ComputeEncoder>(api::set_pipeline, [](ComputeEncoder& self, Id pipeline) { self.pipeline = pipeline; });
  implement<ComputeEncoder>(api::set_buffer, [](ComputeEncoder& self, Id buffer, Uint offset, Uint index) {
    const std::span<std::byte> whole = as<Buffer>(buffer).on_gpu;
    require(offset < whole.size(), "a binding's offset is not less than its buffer's length");
    bind(self, index, {buffer, nullptr, whole.subspan(offset)});
  });
  implement<ComputeEncoder>(api::set_bytes, [](ComputeEncoder& self, const void* data, Uint bytes, Uint index) {
    require(bytes > 0 && bytes <= 4096, "setBytes: takes from 1 to 4096 bytes");
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes);
    std::memcpy(copy->data(), data, bytes);
    bind(self, index, {{}, copy, *copy});
  });
  implement<ComputeEncoder>(api::set_group_memory, [](ComputeEncoder& self, Uint bytes, Uint index) {
    require(index == 0 && bytes % 16 == 0 && bytes <= 32768, "threadgroup memory is in 16s, up to 32 KiB");
    self.group_memory_bytes = bytes;
  });
  implement<ComputeEncoder>(api::dispatch_groups,
                            [](ComputeEncoder& self, Size groups, Size threads) { dispatch(self, groups, threads); });
  implement<ComputeEncoder>(api::memory_barrier, [](ComputeEncoder& self, Uint scope) {
    require(self.is_concurrent && scope == api::barrier_on_buffers, "a barrier that orders nothing");
    ++world().counts.barriers;
    self.order();
  });
}

}  // namespace

CommandBuffer::~CommandBuffer() { require(status != 0, "a command buffer is released without a commit"); }

void CommandBuffer::add(std::function<void()> command) {
  require(status == 0, "a command buffer is used after its commit");
  require(!has_open_encoder, "a command buffer is used while its encoder is open");
  commands.push_back(std::move(command));
}

void CommandBuffer::commit() {
  require(status == 0 && !has_open_encoder, "a command buffer is committed twice, or with an open encoder");
  status = status_committed;
  ++world().counts.command_buffers;
  retain(this);
  queue->committed.push_back(this);
}

CommandBuffer& make_command_buffer(CommandQueue& queue) {
  while (queue.unfinished >= most_unfinished) run_oldest(queue);
  ++queue.unfinished;
  auto& buffer = temporary<CommandBuffer>();
  buffer.queue = &queue;
  return buffer;
}

void implement_commands() {
  implement_command_buffers();
  implement_blits();
  implement_compute();
}

}  // namespace baton::metal::imitation
