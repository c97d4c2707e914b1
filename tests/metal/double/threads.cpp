// Runs a dispatch, one threadgroup at a time. Each thread is a fiber that runs alone up to its next barrier, so a
// missing barrier reads stale values. Threadgroup memory starts as NaN, and subnormal floats are flushed to zero.
#include <pmmintrin.h>

#include <algorithm>
#include <array>

#include "metal/double/shaders.hpp"

/// Saves this fiber's stack pointer, and goes on where another's was saved.
extern "C" void metal_double_switch(void** saved, void* resumed);
asm(R"(
  .text
  .type metal_double_switch, @function
metal_double_switch:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  pop %rax
  jmp *%rax
)");

namespace baton::metal::imitation {
namespace {

using Triple = std::array<unsigned, 3>;

enum class State : std::uint8_t { running, at_barrier, done };

struct Fiber {
  alignas(64) std::array<void*, 4096> stack;
  std::array<void*, 48> arguments;
  Triple in_grid, in_group;
  unsigned member, simdgroup;
  void* resumed;
  State state;
  std::size_t matrix_calls;  ///< A hash of them, on which the lanes of a SIMD-group must agree.
};

/// The world's lock lets one run at a time.
struct Processor {
  std::array<Fiber, 1024> fibers;
  Triple group, groups, threads_in_group, threads_in_grid;
  const Launch* launch;
  Fiber* current;
  void* scheduler;
  bool has_faulted;
  std::array<std::span<std::byte>, 34> regions;
  int region_count;
} processor;

void yield(State state) {
  processor.current->state = state;
  metal_double_switch(&processor.current->resumed, processor.scheduler);
}

void start_thread() {
  processor.launch->kernel.run(processor.current->arguments.data());
  yield(State::done);
}

Triple triple_of(const Size& size) {
  return {static_cast<unsigned>(size.width), static_cast<unsigned>(size.height), static_cast<unsigned>(size.depth)};
}

Triple position_in(const Triple& extents, Uint number) {
  return triple_of({number % extents[0], number / extents[0] % extents[1], number / extents[0] / extents[1]});
}

void* argument_for(const Parameter& parameter, Fiber& fiber, std::byte* group_memory) {
  const std::string& name = parameter.attribute;
  if (name == "buffer") return processor.launch->buffers.at(parameter.index).data();
  if (name == "threadgroup") return group_memory;
  if (name == "thread_position_in_grid") return &fiber.in_grid;
  if (name == "thread_position_in_threadgroup") return &fiber.in_group;
  if (name == "thread_index_in_threadgroup") return &fiber.member;
  if (name == "simdgroup_index_in_threadgroup") return &fiber.simdgroup;
  if (name == "threadgroup_position_in_grid") return &processor.group;
  if (name == "threadgroups_per_grid") return &processor.groups;
  return name == "threads_per_grid" ? &processor.threads_in_grid : &processor.threads_in_group;
}

void reset(Fiber& fiber) {
  for (const int axis : {0, 1, 2}) {
    fiber.in_grid[axis] = processor.group[axis] * processor.threads_in_group[axis] + fiber.in_group[axis];
  }
  // The switch pops six registers and a return address, and leaves the stack aligned as a call would.
  void** top = fiber.stack.data() + fiber.stack.size() - 2;
  *top = reinterpret_cast<void*>(start_thread);
  fiber.resumed = top - 6;
  fiber.state = State::running;
  fiber.matrix_calls = 0;
}

void run_group(std::span<Fiber> fibers, bool backwards) {
  for (Fiber& fiber : fibers) reset(fiber);
  const int width = processor.launch->simd_width;
  while (fibers.front().state != State::done) {
    for (std::size_t i = 0; i < fibers.size(); ++i) {
      processor.current = &fibers[backwards ? fibers.size() - 1 - i : i];
      metal_double_switch(&processor.scheduler, processor.current->resumed);
      if (processor.has_faulted) return;
    }
    for (const Fiber& fiber : fibers) {
      require(fiber.state == fibers.front().state, "only some threads of a group reach a barrier");
      require(fiber.matrix_calls == fibers[fiber.simdgroup * width].matrix_calls,
              "the lanes of a SIMD-group make different matrix calls");
    }
  }
}

bool holds(std::span<const std::byte> region, const void* address, Uint bytes) {
  const Uint offset = reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(region.data());
  return offset < region.size() && bytes <= region.size() - offset;
}

/// Notes a matrix call, and returns whether this lane is the one that does the work.
bool leads_matrix_call(std::initializer_list<const void*> addresses) {
  Fiber& fiber = *processor.current;
  for (const void* address : addresses) {
    const auto base =
        holds(as_bytes(std::span{fiber.stack}), address, 1) ? reinterpret_cast<std::uintptr_t>(&fiber) : 0;
    fiber.matrix_calls = fiber.matrix_calls * 31 + reinterpret_cast<std::uintptr_t>(address) - base;
  }
  return fiber.member == fiber.simdgroup * processor.launch->simd_width;
}

}  // namespace

METAL_DOUBLE_EXPORT void metal_double_barrier() { yield(State::at_barrier); }

METAL_DOUBLE_EXPORT void metal_double_touch(const void* address, Uint bytes) {
  if (holds(as_bytes(std::span{&processor, 1}), address, bytes)) return;
  for (int i = 0; i < processor.region_count; ++i) {
    if (holds(processor.regions[i], address, bytes)) return;
  }
  processor.has_faulted = true;
  yield(State::done);
}

METAL_DOUBLE_EXPORT void metal_double_move_matrix(float* to, Uint to_pitch, const float* from, Uint from_pitch) {
  if (!leads_matrix_call({to, from})) return;
  metal_double_touch(to, (7 * to_pitch + 8) * sizeof(float));
  metal_double_touch(from, (7 * from_pitch + 8) * sizeof(float));
  for (int row = 0; row < 8; ++row) std::copy_n(from + row * from_pitch, 8, to + row * to_pitch);
}

METAL_DOUBLE_EXPORT void metal_double_multiply_matrices(float* result, const float* left, const float* right,
                                                        const float* addend) {
  if (!leads_matrix_call({result})) return;
  std::array<float, 64> sums{};
  std::copy_n(addend, sums.size(), sums.begin());
  for (int i = 0; i < 8; ++i) {
    for (int k = 0; k < 8; ++k) {
      for (int j = 0; j < 8; ++j) sums[i * 8 + j] += left[i * 8 + k] * right[k * 8 + j];
    }
  }
  std::ranges::copy(sums, result);
}

bool run_threads(const Launch& launch) {
  std::vector<std::byte> group_memory(launch.group_memory_bytes);
  processor.launch = &launch;
  processor.has_faulted = false;
  processor.region_count = 0;
  processor.regions[processor.region_count++] = group_memory;
  for (const auto& [index, buffer] : launch.buffers) processor.regions[processor.region_count++] = buffer;
  processor.regions[processor.region_count++] = launch.kernel.image;
  processor.groups = triple_of(launch.groups);
  processor.threads_in_group = triple_of(launch.threads);
  for (const int axis : {0, 1, 2}) {
    processor.threads_in_grid[axis] = processor.groups[axis] * processor.threads_in_group[axis];
  }

  const std::span fibers{processor.fibers.data(), launch.threads.width * launch.threads.height * launch.threads.depth};
  for (unsigned member = 0; member < fibers.size(); ++member) {
    Fiber& fiber = fibers[member];
    fiber.member = member;
    fiber.simdgroup = member / launch.simd_width;
    fiber.in_group = position_in(processor.threads_in_group, member);
    std::ranges::transform(launch.kernel.parameters, fiber.arguments.begin(),
                           [&](const Parameter& one) { return argument_for(one, fiber, group_memory.data()); });
  }

  const unsigned rounding = _mm_getcsr();
  _mm_setcsr(rounding | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  const Uint groups = launch.groups.width * launch.groups.height * launch.groups.depth;
  for (Uint group = 0; group < groups && !processor.has_faulted; ++group) {
    processor.group = position_in(processor.groups, group);
    std::ranges::fill(group_memory, std::byte{0xFF});
    run_group(fibers, group % 2 == 1);
  }
  _mm_setcsr(rounding);
  return !processor.has_faulted;
}

}  // namespace baton::metal::imitation
