// Products and convolutions through the public ops, on every route.
#include <sys/mman.h>

#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::Each;
using testing::HasSubstr;

class Products : public OnDevice {
 protected:
  /// `make_out` gives the output anew for each route.
  static void expect_product(const Tensor& a, const Tensor& b, const MatmulOptions& options,
                             const std::function<Tensor()>& make_out, const testing::Matcher<Values>& expected) {
    const auto multiply = [&](CallOptions call) {
      call.out = make_out();
      return matmul(a, b, options, call);
    };
    on_each_route(multiply, [&](const CallOptions& call) { EXPECT_THAT(values_of(multiply(call)), expected); });
  }
};
BATON_ON_EACH_DEVICE(Products);

TEST_P(Products, TakeTransposesAlphaAndBeta) {
  const Tensor a = make({3, 2}, {1, 4, 2, 5, 3, 6});
  const Tensor b = make({2, 3}, {1, 0, 1, 0, 1, 0});
  expect_product(
      a, b, {.transpose_a = true, .transpose_b = true, .alpha = 2, .beta = 10},
      [&] { return make({2, 2}, {1, 2, 3, 4}); }, are({18, 24, 50, 50}));
}

TEST_P(Products, BroadcastBatchesAndTakeVectors) {
  const DType widest = GetParam() == "metal" ? DType::f32 : DType::f64;
  const Tensor batch = make({2, 1, 1, 2}, {1, 2, 3, 4}, widest);
  const Tensor columns = make({3, 2, 1}, {1, 0, 0, 1, 1, 1}, widest);
  EXPECT_EQ(matmul(batch, columns).shape(), (Dims{2, 3, 1, 1}));
  EXPECT_THAT(values_of(matmul(batch, columns)), are({1, 2, 3, 3, 4, 7}));
  const Tensor vector = make({2}, {1, 2});
  EXPECT_EQ(matmul(vector, vector).rank(), 0);
  EXPECT_THAT(values_of(matmul(vector, make({2, 2}, {1, 2, 3, 4}))), are({7, 10}));
  EXPECT_THAT(values_of(linear(vector, make({2, 2}, {1, 2, 3, 4}), vector)), are({6, 13}));
}

TEST_P(Products, MayHaveNoRows) { EXPECT_EQ(matmul(full({0, 3}, 1), full({3, 2}, 1)).shape(), (Dims{0, 2})); }

TEST_P(Products, MayWriteOverTheirOwnOperands) {
  const Tensor a = make({2, 2}, {1, 2, 3, 4});
  matmul(a, a, {.beta = 1}, {.out = a});
  EXPECT_THAT(values_of(a), are({8, 12, 18, 26}));
}

TEST_P(Products, TrialsLeaveTheCallersDataAlone) {
  const Tensor ones = full({64, 64}, 1);
  const Tensor sum = full({64, 64}, 1);
  for (const double expected : {65, 129}) {
    matmul(ones, ones, {.beta = 1}, {.out = sum, .tuning = Tuning::measure});
    EXPECT_THAT(values_of(sum), Each(expected));
  }
}

TEST_P(Products, ConvolveInGroupsWithStrideDilationAndBias) {
  const Tensor result = conv2d(make({2, 1, 5}, counting(10)), make({2, 1, 1, 2}, {1, 10, 1, -1}), make({2}, {100, 200}),
                               {.stride = {1, 2}, .dilation = {1, 2}, .groups = 2});
  EXPECT_THAT(values_of(result), are({120, 142, 198, 198}));
}

TEST_P(Products, TuneEachLayoutAndDtypeOfAConvolutionApart) {
  const Tensor image = round(seeded({1, 16, 6, 6}) * 2);
  const Tensor filter = round(seeded({8, 16, 3, 3}));
  const Values expected =
      values_of(conv2d(image.to(Device::cpu()).to(DType::f64), filter.to(Device::cpu()).to(DType::f64)));
  const Tensor channels_last = image.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
  for (const Tensor& x : {image, channels_last, channels_last.to(DType::f16), channels_last.to(DType::bf16)}) {
    EXPECT_THAT(values_of(conv2d(x, filter.to(x.dtype()), {}, {}, {.tuning = Tuning::measure})), are(expected));
  }
}

TEST_P(Products, SayWhatIsWrongWithTheirShapes) {
  EXPECT_EQ(message_of([&] { matmul(full({128, 384}, 0), full({1536, 384}, 0)); }),
            "matmul: inner sizes differ: a is [128, 384] and b is [1536, 384]. Did you mean transpose_b?");
  const Tensor a = full({2, 2}, 1);
  EXPECT_THAT(message_of([&] { matmul(a, a, {.beta = 1}); }), HasSubstr("no out"));
  EXPECT_THAT(message_of([&] { matmul(a, a, {}, {.out = full({2, 3}, 0)}); }), HasSubstr("out is [2, 3]"));
  EXPECT_THAT(message_of([&] { matmul(a, a, {}, {.out = a.read_only()}); }), HasSubstr("read-only"));
  EXPECT_THAT(message_of<InvalidType>([&] { matmul(a.to(DType::i8), a.to(DType::i8), {.alpha = 0.5}); }),
              HasSubstr("alpha is 0.5"));
  EXPECT_THAT(message_of<Unsupported>([&] { matmul(a, a, {}, {.route = "nowhere"}); }), HasSubstr("These fit"));
}

TEST(HostProducts, TakeOffsetsPastThirtyTwoBits) {
  constexpr int64_t stride = (int64_t{1} << 31) + 8;
  constexpr int64_t bytes = (stride + 4) * sizeof(float);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) GTEST_SKIP() << "this machine does not lend 8 GiB of address space";
  const std::shared_ptr<void> owner{memory, [](void* mapped) { munmap(mapped, bytes); }};
  const Tensor rows{Buffer::wrap(Device::cpu(), memory, bytes, owner), DType::f32, {2, 4}, Dims{stride, 1}};
  const Values values = counting(8);
  copy(view(values, {2, 4}), rows);
  const auto square = [&](const CallOptions& call) { return matmul(rows, rows, {.transpose_b = true}, call); };
  EXPECT_THAT(values_of(square({.tuning = Tuning::measure})), are({14, 38, 38, 126}));
  for (const Candidate& route : explain(square).candidates)
    EXPECT_THAT(values_of(square({.route = route.name})), are({14, 38, 38, 126})) << route.name;
  EXPECT_THAT(values_of(sum(rows, {.axis = 0})), are({4, 6, 8, 10}));
}

}  // namespace
}  // namespace baton::test
