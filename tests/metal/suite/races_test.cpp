// The double's race detector, on seeded races. Every other test runs under it too.
#include "metal/suite/mac.hpp"
#include "problem/lower/attention.hpp"

namespace baton::metal {
namespace {

using testing::HasSubstr;

class MetalRaces : public OnMac {
 protected:
  /// Runs `body` on two threadgroups of 64 threads, each with `shared` and its own `i`. Returns the error.
  std::string error_of(const std::string& body) {
    const std::string head = R"(#include <metal_stdlib>
using namespace metal;
kernel void k(device float* x [[buffer(0)]], uint i [[thread_index_in_threadgroup]]) {
  threadgroup float shared[64];
)";
    const auto memory = start().allocate(64 * sizeof(float), StorageMode::shared);
    const auto queue = backend->make_queue();
    backend->compile(head + body + "}", "k")
        ->launcher({2, 64, {std::nullopt}})
        ->launch({std::array{memory->address()}}, *queue);
    return test::message_of<DeviceError>([&] { queue->synchronize(); });
  }

  const std::string barrier = "threadgroup_barrier(mem_flags::mem_threadgroup);";
};

TEST_F(MetalRaces, AccessesThatABarrierOrdersAreNoRace) {
  EXPECT_EQ(error_of("shared[i] = i;" + barrier + "x[i] = shared[0] + shared[63 - i];" + barrier + "shared[i] += 1;"),
            "nothing was thrown");
}

TEST_F(MetalRaces, EachOrderOfAWriteAndAnotherAccessIsARace) {
  // Thread 0 runs first, so this one gives the right answer here, and only the detector can tell.
  EXPECT_THAT(error_of("if (i == 0) shared[0] = 1; x[i] = shared[0];"),
              testing::ContainsRegex("thread 1 reads byte [0-9]+, which thread 0 wrote"));
  EXPECT_THAT(error_of("shared[i] = i;" + barrier + "x[i] = shared[0]; if (i == 63) shared[0] = 1;"),
              testing::ContainsRegex("thread 63 writes byte [0-9]+, which several threads read"));
  EXPECT_THAT(error_of("shared[i] = i;" + barrier + "shared[i / 2] += 1;" + barrier + "x[i] = shared[i];"),
              testing::ContainsRegex("thread 1 reads byte [0-9]+, which thread 0 wrote"));
  EXPECT_THAT(error_of("shared[i / 2] = i;" + barrier + "x[i] = shared[0];"),
              testing::ContainsRegex("thread 1 writes byte [0-9]+, which thread 0 wrote"));
}

TEST_F(MetalRaces, OnlyABarrierOnThreadgroupMemoryOrdersIt) {
  for (const std::string wait : {"threadgroup_barrier(mem_flags::mem_device);", "x[i] = simd_sum(1.0f);"}) {
    EXPECT_THAT(error_of("shared[i] = i;" + wait + "x[i] += shared[i ^ 1];"), HasSubstr("race in threadgroup memory"))
        << wait;
  }
}

TEST_F(MetalRaces, EachBarrierOfOurShadersIsMissedIfItIsTakenOut) {
  const Operand square = cases::dense(DType::f32, {64, 64});
  const Operand row = cases::dense(DType::f32, {1, 4096});
  const Case matmul = cases::of("", lower::Product{}, {square, square});
  const Case attention = cases::of("", lower::DotProductAttention{}, {square, square, square});
  const Case softmax = cases::of("", lower::Softmax{lower::AxisList::of("", {1})}, {row});
  for (const auto& [route, test_case, shared] : {std::tuple{"metal.simdgroup/32x32", matmul, "blocks"},
                                                 {"metal.flash", attention, "tiles"},
                                                 {"metal.reduce", softmax, "partials"}}) {
    for (const char* step : {"written", "read"}) {
      imitation::set_faults({.original = std::string{"barrier();  // The "} + shared + " are " + step + "."});
      const std::vector<Outcome> outcomes = check_case(start(), test_case, named(route));
      ASSERT_EQ(outcomes.size(), 1) << route;
      EXPECT_THAT(outcomes[0].failure, HasSubstr("race in threadgroup memory")) << shared << " " << step;
    }
  }
}

}  // namespace
}  // namespace baton::metal
