// Discovery, buffers, queues and replays, at the seam.
#include <cstring>
#include <future>
#include <numeric>

#include "metal/runtime/foundation.hpp"
#include "metal/suite/mac.hpp"

namespace baton::metal {
namespace {

using imitation::take_counts;
using testing::Each;
using testing::HasSubstr;
using Bytes = std::vector<std::uint8_t>;
using MetalRuntime = OnMac;

Bytes fetch(Queue& queue, Address source, int64_t count) {
  Bytes bytes(count);
  queue.download(bytes.data(), source, count);
  queue.synchronize();
  return bytes;
}

std::shared_ptr<const Launcher> negation(const Backend& backend, int64_t count) {
  const Operand operand = cases::dense(DType::f32, {count});
  Offers offers;
  backend.offer({Map{}, operand.shape, {operand}, {{-Expr::read(0, DType::f32), operand}}}, offers);
  return offers.routes.front().prepare().launcher;
}

TEST_F(MetalRuntime, CapabilitiesComeFromTheDevice) {
  const Capabilities m3 = start(imitation::m3_max()).capabilities();
  EXPECT_EQ(m3.family, "Apple9");
  EXPECT_EQ(m3.family_version, 9);
  EXPECT_TRUE(m3.unified_memory && m3.has_blas && m3.has_cnn && m3.has_neural_network);
  EXPECT_EQ(m3.limits.group_memory_bytes, 32768);
  EXPECT_EQ(m3.limits.max_threads_per_group, 1024);
  EXPECT_EQ(start(imitation::radeon()).capabilities().family, "Mac2");
  EXPECT_FALSE(backend->description().unified_memory);
  EXPECT_FALSE(start(imitation::virtual_gpu()).capabilities().has_blas);
}

TEST_F(MetalRuntime, FindsEachDeviceOnceByEitherQuery) {
  const auto names = [](const imitation::Machine& machine) {
    imitation::set_machine(machine);
    std::vector<std::string> found;
    for (const auto& device : discover().devices) found.push_back(device->description().hardware);
    return found;
  };
  EXPECT_THAT(names({{imitation::radeon(), imitation::intel()}}),
              testing::ElementsAre(imitation::radeon().name, imitation::intel().name));
  EXPECT_EQ(names({.has_default_device = false}).size(), 1);
  EXPECT_EQ(names({.lists_devices = false}).size(), 1);
  imitation::set_machine({.macos = 12});
  EXPECT_THAT(discover().why_none, HasSubstr("needs macOS 13"));
  imitation::set_machine({.has_default_device = false, .lists_devices = false});
  EXPECT_EQ(discover().why_none, "Metal shows no GPU");
}

TEST_F(MetalRuntime, CopiesAndFillsAtAnyAlignment) {
  const auto memory = start().allocate(64, StorageMode::device_private);
  const auto queue = backend->make_queue();
  EXPECT_EQ(memory->host(), nullptr);
  Bytes expected(64);
  std::iota(expected.begin(), expected.end(), 0);
  const Bytes first = expected;
  queue->upload(memory->address(), first.data(), 64);
  for (const auto& [to, from, count] : {std::array{1, 40, 7}, {8, 32, 11}, {48, 4, 8}}) {
    queue->copy(memory->address() + to, memory->address() + from, count);
    queue->fill(memory->address() + from, to, count - 1);
    std::copy_n(&expected[from], count, &expected[to]);
    std::fill_n(&expected[from], count - 1, to);
  }
  EXPECT_EQ(fetch(*queue, memory->address() + 1, 62), Bytes(expected.begin() + 1, expected.end() - 1));
}

TEST_F(MetalRuntime, HostMemoryIsUsedWhereItLies) {
  std::vector<float> data(5000, 2);
  const auto memory = start().register_host(&data[4], 4000 * sizeof(float));
  const auto queue = backend->make_queue();
  const auto launcher = negation(*backend, 2000);
  take_counts();
  launcher->launch({.operands = std::array{memory->address(), memory->address() + 8000}}, *queue);
  queue->synchronize();
  EXPECT_EQ(std::ranges::count(data, -2), 2000);
  EXPECT_EQ(data[2004], -2);
  EXPECT_EQ(take_counts().blits, 0);
}

TEST_F(MetalRuntime, BothCopiesOfAManagedBufferStayCurrent) {
  const auto memory = start(imitation::radeon()).allocate(16, StorageMode::managed);
  const auto queue = backend->make_queue();
  for (const std::uint8_t round : {1, 2}) {
    std::memset(memory->host(), round, 4);
    queue->copy(memory->address() + 4, memory->address(), 4);
    queue->record(Timing::off);
    queue->copy(memory->address() + 8, memory->address(), 8);
    queue->synchronize();
    EXPECT_THAT(std::vector(memory->host(), memory->host() + 16), Each(std::byte{round}));
  }
}

TEST_F(MetalRuntime, AllocationFailsCleanly) {
  EXPECT_THROW(start().allocate(imitation::m1().max_buffer_bytes + 1, StorageMode::shared), OutOfMemory);
  imitation::set_faults({.failing_allocations = 1});
  EXPECT_THROW(backend->allocate(16, StorageMode::shared), OutOfMemory);
  EXPECT_NE(backend->allocate(16, StorageMode::shared)->host(), nullptr);
}

TEST_F(MetalRuntime, AQueueWaitsForAnothersEventWithoutTheHost) {
  const auto memory = start().allocate(16, StorageMode::device_private);
  const auto producer = backend->make_queue();
  const auto consumer = backend->make_queue();
  const auto before = producer->record(Timing::on);
  producer->fill(memory->address(), 7, 16);
  const auto after = producer->record(Timing::on);
  consumer->wait_for(*after);
  EXPECT_EQ(take_counts().waits, 0);
  EXPECT_THAT(fetch(*consumer, memory->address(), 16), Each(7));
  ASSERT_TRUE(after->is_done());
  EXPECT_GT(after->seconds_since(*before), 0);
}

TEST_F(MetalRuntime, WorkOnASharedCommandQueueIsCommittedAtOnce) {
  const auto memory = start().allocate(4, StorageMode::device_private);
  const auto owner = backend->make_queue();
  const auto guest = backend->wrap_queue(owner->native());
  owner->fill(memory->address(), 5, 4);
  EXPECT_THAT(fetch(*guest, memory->address(), 4), Each(5));
}

TEST_F(MetalRuntime, AFailedCommandBufferIsATypedErrorForEachThreadThatHadWorkInIt) {
  const auto memory = start().allocate(4, StorageMode::device_private);
  const auto queue = backend->make_queue();
  queue->fill(memory->address(), 1, 4);
  imitation::set_faults({.failing_command_buffers = 1});
  std::async(std::launch::async, [&] { EXPECT_THROW(queue->synchronize(), DeviceError); }).get();
  EXPECT_THROW(queue->record(Timing::off)->wait(), DeviceError);
  EXPECT_THAT(test::message_of<DeviceError>([&] { queue->synchronize(); }), HasSubstr("Apple M1 failed: injected"));

  imitation::set_faults({.failing_command_buffers = 1, .error_code = api::error_out_of_memory});
  EXPECT_THROW(fetch(*queue, memory->address(), 4), OutOfMemory);
  queue->fill(memory->address(), 2, 4);
  EXPECT_THAT(fetch(*queue, memory->address(), 4), Each(2));
}

TEST_F(MetalRuntime, AReplayBatchesItsStepsAndPutsBarriersOnlyBetweenWaves) {
  constexpr int chains = 4;
  constexpr int length = 25;
  const auto memory = start().allocate(chains * (length + 1) * 16, StorageMode::shared);
  auto* values = reinterpret_cast<float*>(memory->host());
  const auto launcher = negation(*backend, 4);
  std::vector<BoundStep> steps;
  for (int chain = 0; chain < chains; ++chain) {
    std::fill_n(values + chain * (length + 1) * 4, 4, chain + 1);
    for (int link = 0; link < length; ++link) {
      const Address input = memory->address() + (chain * (length + 1) + link) * 16;
      steps.push_back({launcher, {input, input + 16}});
      if (link > 0) steps.back().after = {chain * length + link - 1};
    }
  }
  const auto queue = backend->make_queue();
  take_counts();
  backend->record(steps)->launch(*queue);
  const imitation::Counts counts = take_counts();
  queue->synchronize();
  for (int chain = 0; chain < chains; ++chain) EXPECT_EQ(values[(chain * (length + 1) + length) * 4], -chain - 1);
  EXPECT_EQ(counts.dispatches, chains * length);
  EXPECT_EQ(counts.command_buffers, 3);
  EXPECT_LT(counts.barriers, length);
  EXPECT_EQ(counts.waits, 0);
}

TEST_F(MetalRuntime, TheDoubleRejectsMisuse) {
  const auto memory = start().allocate(16, StorageMode::device_private);
  Id buffer = static_cast<Id>(memory->address().base);
  EXPECT_DEATH(api::buffer_length(buffer), "without an autorelease pool");
  const AutoreleasePool pool;
  EXPECT_DEATH(api::contents(buffer), "private buffer");
  EXPECT_DEATH(api::commit(buffer), "unrecognized selector commit");
  EXPECT_DEATH((Ref::adopt(buffer), Ref::adopt(buffer)), "after its last release");
  EXPECT_DEATH(backend->make_queue()->fill(memory->address() + 8, 0, 16), "outside its buffer");
}

}  // namespace
}  // namespace baton::metal
