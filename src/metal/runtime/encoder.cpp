#include "metal/runtime/encoder.hpp"

#include "core/text.hpp"
#include "metal/runtime/memory.hpp"

namespace baton::metal {
namespace {

// On macOS a blit's offsets and length are multiples of this.
constexpr int64_t blit_alignment = 4;
// Blits of 4 GiB or more have given wrong bytes without an error.
constexpr int64_t most_in_a_blit = int64_t{1} << 31;
// The scratch buffer that stands in for a binding without memory. Validation wants room for one element in it.
constexpr int placeholder_slot = -1;
constexpr int64_t placeholder_bytes = 4096;

// Only Apple's own GPUs are trusted with dispatches that run side by side.
bool is_concurrent(const Gpu& gpu) { return gpu.apple_family != 0; }

int64_t blittable(int64_t offsets, int64_t bytes) {
  return offsets % blit_alignment == 0 ? bytes - bytes % blit_alignment : 0;
}

Ref checked(Id encoder) {
  if (encoder == nullptr) fail<DeviceError>("Metal can't make another command encoder");
  return Ref::retain(encoder);
}

}  // namespace

Batch& Encoder::batch() {
  if (batch_.command_buffers.empty()) batch_.command_buffers.push_back(timeline_->new_command_buffer());
  return batch_;
}

Id Encoder::open_command_buffer() {
  batch().authors.insert(std::this_thread::get_id());
  ++command_count_;
  return batch_.command_buffers.back();
}

Id Encoder::command_buffer() {
  end_compute();
  return open_command_buffer();
}

void Encoder::continue_in(Id next) {
  if (next != batch_.command_buffers.back()) batch_.command_buffers.push_back(Ref::retain(next));
}

Id Encoder::use(const Address& address) {
  if (!context_->gpu.unified_memory) {
    if (auto managed = context_->managed.use(buffer_of(address))) batch().managed.insert(std::move(managed));
  }
  return buffer_of(address);
}

Address Encoder::scratch(int slot, int64_t bytes) {
  Ref& buffer = scratch_[slot];
  if (buffer == nullptr || api::buffer_length(buffer) < bytes) {
    buffer = new_buffer(*context_, bytes, api::storage_private);
  }
  return {static_cast<Id>(buffer)};
}

void Encoder::end_compute() {
  if (compute_ != nullptr) api::end_encoding(std::exchange(compute_, {}));
  // Metal itself orders encoders that use the same buffer.
  needs_barrier_ = may_overlap_ = false;
}

void Encoder::barrier() {
  if (std::exchange(needs_barrier_, false)) api::memory_barrier(compute_, api::barrier_on_buffers);
}

void Encoder::dispatch(const Dispatch& dispatch) {
  Id commands = open_command_buffer();
  const bool overlaps = is_concurrent(context_->gpu);
  if (compute_ == nullptr) {
    compute_ = checked(api::compute_encoder(commands, overlaps ? api::dispatch_concurrent : api::dispatch_serial));
  }
  if (!std::exchange(may_overlap_, false)) barrier();

  api::set_pipeline(compute_, dispatch.pipeline.state);
  for (Uint index = 0; index < dispatch.bindings.size(); ++index) {
    const auto& [address, bytes] = dispatch.bindings[index];
    if (!bytes.empty()) {
      api::set_bytes(compute_, bytes.data(), bytes.size(), index);
      continue;
    }
    const Address bound = address.base != nullptr ? address : scratch(placeholder_slot, placeholder_bytes);
    api::set_buffer(compute_, use(bound), bound.offset, index);
  }
  api::set_group_memory(compute_, dispatch.group_memory_bytes, 0);
  api::dispatch_groups(compute_, dispatch.groups, dispatch.threads);
  needs_barrier_ = overlaps;
}

// Each blit has its own encoder, since nothing orders the commands within one.
template <class Encode>
void Encoder::blit(const Encode& encode) {
  const Ref encoder = checked(api::blit_encoder(command_buffer()));
  encode(encoder);
  api::end_encoding(encoder);
}

void Encoder::copy(Address destination, Address source, int64_t bytes) {
  const int64_t whole = blittable(destination.offset | source.offset, bytes);
  for (int64_t done = 0; done < whole; done += most_in_a_blit) {
    const int64_t count = std::min(whole - done, most_in_a_blit);
    Id from = use(source);
    Id to = use(destination);
    blit(
        [&](Id encoder) { api::blit_copy(encoder, from, source.offset + done, to, destination.offset + done, count); });
  }
  move_bytes("copy_bytes", destination + whole, source + whole, 0, bytes - whole);
}

void Encoder::fill(Address destination, std::uint8_t byte, int64_t bytes) {
  const int64_t whole = blittable(destination.offset, bytes);
  for (int64_t done = 0; done < whole; done += most_in_a_blit) {
    const int64_t count = std::min(whole - done, most_in_a_blit);
    Id to = use(destination);
    const Range range{static_cast<Uint>(destination.offset + done), static_cast<Uint>(count)};
    blit([&](Id encoder) { api::blit_fill(encoder, to, range, byte); });
  }
  move_bytes("fill_bytes", destination + whole, destination + whole, byte, bytes - whole);
}

void Encoder::move_bytes(const char* kernel, Address destination, Address source, std::uint8_t byte, int64_t bytes) {
  if (bytes == 0) return;
  constexpr int64_t threads = 128;
  constexpr int64_t most_groups = 4096;
  const auto pipeline = context_->compiler.compile(std::string{kernel_file("bytes.metal")}, kernel, Author::baton);
  const std::array<int64_t, 4> request{destination.offset, source.offset, bytes, byte};
  const std::array<Binding, 3> bindings{
      {{.bytes = as_bytes(std::span{request})}, {{destination.base}}, {{source.base}}}};
  dispatch({*pipeline, bindings, {static_cast<Uint>(std::min(ceil_div(bytes, threads), most_groups))}, {threads}});
}

void Encoder::commit() {
  if (batch_.command_buffers.empty()) return;
  end_compute();
  for (const auto& buffer : batch_.managed) blit([&](Id encoder) { api::blit_synchronize(encoder, *buffer); });
  command_count_ = 0;
  timeline_->commit(std::exchange(batch_, {}));
}

}  // namespace baton::metal
