// Runs a dispatch, one threadgroup at a time. Each thread is a fiber that runs alone up to its next barrier or
// SIMD-group operation. Threadgroup memory starts as NaN and is watched for races, and subnormals are flushed to zero.
//
// A `simdgroup_matrix` lives whole in the stack of one lane, the *leader*, which does each matrix operation for the
// SIMD-group. The other lanes reach their own elements there. The trap is that the leader must have done every earlier
// matrix operation by then, and no later one. So the lanes first wait for each other, and the leader always runs last.
#include <pmmintrin.h>

#include <algorithm>
#include <array>
#include <bit>

#include "metal/double/races.hpp"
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

enum class State : std::uint8_t { running, in_simdgroup_operation, at_barrier, at_execution_barrier, done };

struct Fiber {
  alignas(64) std::array<void*, 4096> stack;
  std::array<void*, 48> arguments;
  Triple in_grid, in_group;
  unsigned member, simdgroup, lane;
  void* resumed;
  State state;
  std::size_t matrix_calls;  ///< A hash of them, on which the lanes of a SIMD-group must agree.
  bool is_ahead_of_leader;   ///< It has made a matrix call since the lanes last met.
  std::uint32_t offered;     ///< Its argument to a shuffle or a sum.
};

/// Memory that the threads of a threadgroup share.
struct SharedRegion {
  std::span<std::byte> bytes;
  RaceDetector races;
};

/// The world's lock lets one run at a time.
struct Processor {
  std::array<Fiber, 1024> fibers;
  Triple group, groups, threads_in_group, threads_in_grid;
  const Launch* launch;
  Fiber* current;
  Fiber* leader;
  void* scheduler;
  std::array<std::uint32_t, 64> offered;  ///< By lane, in the SIMD-group's last operation.
  std::array<std::span<std::byte>, 31> buffers;
  int buffer_count;
} processor;

/// The threadgroup parameter's memory, and the kernel's library, which holds the arrays that its body declares.
std::array<SharedRegion, 2>& shared_regions() {
  static auto* const regions = new std::array<SharedRegion, 2>;
  return *regions;
}

/// Why the dispatch has stopped, or nothing.
std::string& dispatch_fault() {
  static auto* const fault = new std::string;
  return *fault;
}

void yield(State state) {
  processor.current->state = state;
  processor.current->is_ahead_of_leader = false;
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
  if (name == "thread_index_in_simdgroup") return &fiber.lane;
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
  fiber.is_ahead_of_leader = false;
}

/// Runs the lanes up to their next barrier, or their end.
void run_simdgroup(std::span<Fiber> lanes, bool backwards) {
  const std::string& fault = dispatch_fault();
  Fiber& leader = backwards ? lanes.front() : lanes.back();
  processor.leader = &leader;
  do {
    for (std::size_t i = 0; i < lanes.size() && fault.empty(); ++i) {
      processor.current = &lanes[backwards ? lanes.size() - 1 - i : i];
      metal_double_switch(&processor.scheduler, processor.current->resumed);
    }
    if (!fault.empty()) return;
    for (const Fiber& lane : lanes) {
      require(lane.state == leader.state, "only some lanes of a SIMD-group reach a barrier or a SIMD-group operation");
      require(lane.matrix_calls == leader.matrix_calls, "the lanes of a SIMD-group make different matrix calls");
      processor.offered[lane.lane] = lane.offered;
    }
  } while (leader.state == State::in_simdgroup_operation);
}

void run_group(std::span<Fiber> fibers, bool backwards) {
  for (Fiber& fiber : fibers) reset(fiber);
  const std::size_t width = processor.launch->simd_width;
  const std::size_t simdgroups = (fibers.size() + width - 1) / width;
  while (fibers.front().state != State::done) {
    if (fibers.front().state != State::at_execution_barrier) {
      for (SharedRegion& region : shared_regions()) region.races.barrier();
    }
    for (std::size_t i = 0; i < simdgroups; ++i) {
      const std::size_t first = (backwards ? simdgroups - 1 - i : i) * width;
      run_simdgroup(fibers.subspan(first, std::min(width, fibers.size() - first)), backwards);
      if (!dispatch_fault().empty()) return;
    }
    for (const Fiber& fiber : fibers) {
      require(fiber.state == fibers.front().state, "only some threads of a group reach a barrier");
    }
  }
}

Uint offset_in(const void* region, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(region);
}

bool holds(std::span<const std::byte> region, const void* address, Uint bytes) {
  const Uint offset = offset_in(region.data(), address);
  return offset < region.size() && bytes <= region.size() - offset;
}

[[gnu::noinline]] void stop_at_race(const RaceDetector& races, Access access, Uint offset) {
  dispatch_fault() = races.describe(static_cast<std::int16_t>(processor.current->member), access, offset);
  yield(State::done);
}

[[gnu::noinline]] void touch_shared(const void* address, Uint bytes, Access access) {
  for (auto& [region, races] : shared_regions()) {
    if (!holds(region, address, bytes)) continue;
    const auto thread = static_cast<std::int16_t>(processor.current->member);
    if (const auto byte = races.record(thread, access, offset_in(region.data(), address), bytes)) {
      stop_at_race(races, access, *byte);
    }
    return;
  }
  dispatch_fault() = "GPU address fault";
  yield(State::done);
}

/// Notes a matrix call, and returns whether this lane is the one that does the work.
bool leads_matrix_call(const float* result) {
  Fiber& fiber = *processor.current;
  fiber.matrix_calls = fiber.matrix_calls * 31 + offset_in(&fiber, result);
  fiber.is_ahead_of_leader = true;
  return &fiber == processor.leader;
}

/// Waits until every lane has offered its value.
std::span<const std::uint32_t> exchange(std::uint32_t value) {
  processor.current->offered = value;
  yield(State::in_simdgroup_operation);
  return std::span{processor.offered}.first(processor.launch->simd_width);
}

}  // namespace

METAL_DOUBLE_EXPORT void metal_double_barrier(bool orders_threadgroup_memory) {
  yield(orders_threadgroup_memory ? State::at_barrier : State::at_execution_barrier);
}

METAL_DOUBLE_EXPORT void metal_double_touch(const void* address, Uint bytes, bool is_write) {
  if (holds(as_bytes(std::span{&processor, 1}), address, bytes)) return;
  for (int i = 0; i < processor.buffer_count; ++i) {
    if (holds(processor.buffers[i], address, bytes)) return;
  }
  touch_shared(address, bytes, is_write ? Access::write : Access::read);
}

METAL_DOUBLE_EXPORT std::uint32_t metal_double_shuffle_xor(std::uint32_t bits, unsigned mask) {
  require(mask < processor.launch->simd_width, "a shuffle reaches outside its SIMD-group");
  const std::span lanes = exchange(bits);
  return lanes[processor.current->lane ^ mask];
}

METAL_DOUBLE_EXPORT float metal_double_simd_sum(float value) {
  float sum = 0;
  for (const std::uint32_t bits : exchange(std::bit_cast<std::uint32_t>(value))) sum += std::bit_cast<float>(bits);
  return sum;
}

METAL_DOUBLE_EXPORT void metal_double_fill_matrix(float* matrix, float value) {
  if (leads_matrix_call(matrix)) std::fill_n(matrix, 64, value);
}

METAL_DOUBLE_EXPORT void metal_double_copy_matrix(float* to, const float* from) {
  if (leads_matrix_call(to)) std::copy_n(from, 64, to);
}

METAL_DOUBLE_EXPORT void metal_double_multiply_matrices(float* result, const float* left, const float* right,
                                                        const float* addend) {
  if (!leads_matrix_call(result)) return;
  ++world().counts.matrix_multiplies;
  std::array<float, 64> sums{};
  std::copy_n(addend, sums.size(), sums.begin());
  for (int i = 0; i < 8; ++i) {
    for (int k = 0; k < 8; ++k) {
      for (int j = 0; j < 8; ++j) sums[i * 8 + j] += left[i * 8 + k] * right[k * 8 + j];
    }
  }
  std::ranges::copy(sums, result);
}

/// The lane's two elements. Each quarter of the matrix belongs to eight lanes in a row, which fill it in pairs.
METAL_DOUBLE_EXPORT float* metal_double_own_elements(float* matrix) {
  if (processor.current->is_ahead_of_leader) yield(State::in_simdgroup_operation);
  const unsigned quarter = processor.current->lane / 8;
  const unsigned pair = processor.current->lane % 8;
  const unsigned row = quarter / 2 * 4 + pair / 2;
  const unsigned column = quarter % 2 * 4 + pair % 2 * 2;
  std::byte* whole = reinterpret_cast<std::byte*>(processor.leader) + offset_in(processor.current, matrix);
  return reinterpret_cast<float*>(whole) + row * 8 + column;
}

std::string run_threads(const Launch& launch) {
  std::vector<std::byte> group_memory(launch.group_memory_bytes);
  processor.launch = &launch;
  processor.buffer_count = 0;
  for (const auto& [index, buffer] : launch.buffers) processor.buffers[processor.buffer_count++] = buffer;
  shared_regions()[0].bytes = group_memory;
  shared_regions()[1].bytes = launch.kernel.image;
  for (auto& [bytes, races] : shared_regions()) races.watch(bytes.size());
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
    fiber.lane = member % launch.simd_width;
    fiber.in_group = position_in(processor.threads_in_group, member);
    std::ranges::transform(launch.kernel.parameters, fiber.arguments.begin(),
                           [&](const Parameter& one) { return argument_for(one, fiber, group_memory.data()); });
  }

  const unsigned rounding = _mm_getcsr();
  _mm_setcsr(rounding | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  const Uint groups = launch.groups.width * launch.groups.height * launch.groups.depth;
  for (Uint group = 0; group < groups && dispatch_fault().empty(); ++group) {
    processor.group = position_in(processor.groups, group);
    std::ranges::fill(group_memory, std::byte{0xFF});
    run_group(fibers, group % 2 == 1);
  }
  _mm_setcsr(rounding);
  return std::exchange(dispatch_fault(), {});
}

}  // namespace baton::metal::imitation
