// Faults that others have met in Metal and MPS. The back end avoids each, and the double aborts on each.
#include "metal/runtime/foundation.hpp"
#include "metal/runtime/queue.hpp"
#include "metal/suite/mac.hpp"
#include "problem/simplify.hpp"

namespace baton::metal {
namespace {

using testing::HasSubstr;

class MetalKnownFaults : public OnMac {
 protected:
  /// Why the family does not take the case, or "offered".
  std::string refusal_of(std::string_view family, const Case& test_case) const {
    Offers offers;
    backend->offer(simplify(test_case.problem), offers);
    const auto refusal = std::ranges::find(offers.refusals, family, &Refusal::family);
    if (refusal != offers.refusals.end()) return refusal->reason;
    return std::ranges::count(offers.routes, family, &Route::name) == 1 ? "offered" : "not mentioned";
  }

  static Case matmul_of(int64_t m, int64_t n, int64_t k) {
    return cases::of("", lower::Product{}, {cases::dense(DType::f32, {m, k}), cases::dense(DType::f32, {k, n})});
  }

  static Id placeholder(Id graph, const Dims& shape) {
    return api::graph_placeholder(graph, ns_numbers(shape), api::mps_f32, nullptr);
  }

  static constexpr const char* writing_kernel = "kernel void k(device float* x [[buffer(0)]]) {}";
};

TEST_F(MetalKnownFaults, MpsDoesNotMultiplyOnM1AndM2) {
  for (const imitation::Profile& gpu : {imitation::m1(), imitation::m2()}) {
    start(gpu);
    EXPECT_THAT(refusal_of("metal.mps", matmul_of(64, 64, 64)), HasSubstr("NaNs"));
    const AutoreleasePool pool;
    EXPECT_DEATH(api::new_multiplication(api::default_device(), false, false, 8, 8, 8, 1, 0), "NaNs");
  }
  start(imitation::m3_max());
  EXPECT_EQ(refusal_of("metal.mps", matmul_of(64, 64, 64)), "offered");
}

TEST_F(MetalKnownFaults, MpsGetsNoArrayOf4GiB) {
  start(imitation::m3_max());
  const auto relu = [](DType dtype, int64_t count) {
    return cases::of("", lower::Elementwise{&function_named("relu")}, {cases::dense(dtype, {count})});
  };
  constexpr int64_t count = int64_t{1} << 30;
  EXPECT_EQ(refusal_of("metal.mps_graph", relu(DType::f32, count - 1)), "offered");
  EXPECT_THAT(refusal_of("metal.mps_graph", relu(DType::f32, count + 1)), HasSubstr("does not take the shape"));
  EXPECT_THAT(refusal_of("metal.mps_graph", relu(DType::f16, count + 1)), HasSubstr("does not take the shape"));
  EXPECT_THAT(refusal_of("metal.mps", matmul_of(40000, 40000, 8)), HasSubstr("2^30 elements"));
  const AutoreleasePool pool;
  EXPECT_DEATH(placeholder(api::new_graph(), {count + 1}), "over 2.32 bytes");
  EXPECT_DEATH(api::matrix_descriptor(count + 1, 1, 1, 4, 4 * (count + 1), api::mps_f32), "over 2.32 bytes");
}

TEST_F(MetalKnownFaults, MpsGraphGetsNoLongFilterAndNoAveragePooling) {
  start();
  const Operand image = cases::channels_last(DType::f32, {1, 2, 4, 300});
  const auto convolution = [&](int64_t width) {
    return cases::of("", lower::Conv2d{}, {image, cases::dense(DType::f32, {2, 2, 1, width})});
  };
  EXPECT_EQ(refusal_of("metal.mps_graph", convolution(255)), "offered");
  EXPECT_THAT(refusal_of("metal.mps_graph", convolution(256)), HasSubstr("sides up to 255"));
  const Case average = cases::of("", lower::Pool2d{.size = 2, .pooling = Pooling::average}, {image});
  EXPECT_THAT(refusal_of("metal.mps_graph", average), HasSubstr("loses precision"));

  const AutoreleasePool pool;
  const Ref graph = api::new_graph();
  Id pixels = placeholder(graph, {1, 4, 300, 2});
  Id window =
      api::convolution_descriptor(1, 1, 1, 1, 1, 0, 0, 0, 0, api::padding_explicit, api::layout_nhwc, api::layout_oihw);
  EXPECT_DEATH(api::graph_convolution(graph, pixels, placeholder(graph, {2, 2, 1, 256}), window, nullptr), "a filter");
  const Method<Id(Id, Id, Id)> average_pool{"MPSGraph", "avgPooling2DWithSourceTensor:descriptor:name:", 13};
  EXPECT_DEATH(average_pool(graph, pixels, window, nullptr), "unrecognized selector");
}

TEST_F(MetalKnownFaults, TheDoubleRunsNoMpsGraphAtTheDefaultOptimisationLevel) {
  start();
  const AutoreleasePool pool;
  EXPECT_DEATH(api::encode_graph(api::new_graph(), nullptr, nullptr, nullptr, nullptr, nullptr), "Neural Engine");
  EXPECT_DEATH(api::encode_graph(api::new_graph(), nullptr, nullptr, nullptr, nullptr, api::new_execution_descriptor()),
               "Neural Engine");
}

TEST_F(MetalKnownFaults, BlitsAreSplitAt2GiB) {
  constexpr int64_t bytes = int64_t{1} << 32;
  const auto source = start().allocate(bytes, StorageMode::device_private);
  const auto destination = backend->allocate(bytes, StorageMode::device_private);
  const auto queue = backend->make_queue();
  queue->fill(source->address(), 1, bytes);
  queue->copy(destination->address(), source->address(), bytes);
  EXPECT_EQ(imitation::take_counts().blits, 4);
  // A failed command buffer runs nothing, so the 8 GiB are never touched.
  imitation::set_faults({.failing_command_buffers = 1});
  EXPECT_THROW(queue->synchronize(), DeviceError);

  const auto fill_at_once = [&](Encoder& encoder) {
    api::blit_fill(api::blit_encoder(encoder.command_buffer()), encoder.use(source->address()), {0, bytes}, 1);
  };
  EXPECT_DEATH(MetalQueue::of(*queue).encode(fill_at_once), "4 GiB or more");
}

TEST_F(MetalKnownFaults, AUsersKernelGetsTheNewestLanguageOfItsMacos) {
  for (const auto& [macos, language] : {std::pair{13, 0x30000}, {14, 0x30001}, {15, 0x30002}, {26, 0x40000}}) {
    start(imitation::m1(), macos).compile(writing_kernel, "k");
    EXPECT_EQ(imitation::last_compilation().language, language) << macos;
  }
  const AutoreleasePool pool;
  const Ref options = api::new_compile_options();
  api::set_fast_math(options, false);
  Id error = nullptr;
  EXPECT_DEATH(api::new_library(api::default_device(), ns_string(""), options, &error), "left to the SDK");
}

TEST_F(MetalKnownFaults, AWritableParameterWithoutMemoryGetsABuffer) {
  const auto launcher = start().compile(writing_kernel, "k")->launcher({1, 1, {std::nullopt}});
  const auto queue = backend->make_queue();
  launcher->launch({std::array{Address{}}}, *queue);
  queue->synchronize();
  EXPECT_EQ(imitation::take_counts().dispatches, 1);

  const auto bind_bytes = [&](Encoder& encoder) {
    const std::array<std::byte, 4> bytes{};
    const auto pipeline = encoder.context().compiler.compile(writing_kernel, "k", Author::user);
    encoder.dispatch({*pipeline, std::array{Binding{.bytes = bytes}}});
  };
  EXPECT_DEATH(MetalQueue::of(*queue).encode(bind_bytes), "writable parameter");
}

}  // namespace
}  // namespace baton::metal
