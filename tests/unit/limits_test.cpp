#include "core/limits.hpp"

#include "support/tensors.hpp"

namespace baton::test {
namespace {

using testing::HasSubstr;

TEST(Limits, OfShapesAndStridesAreNamed) {
  const Tensor one = Tensor::full({1}, 1, DType::f32);
  constexpr int64_t huge = int64_t{1} << 62;
  EXPECT_THAT(message_of([&] { one.reshape(Dims::filled(13, 1)); }), HasSubstr("the limit is 12"));
  for (const Dims& shape : {Dims{limits::elements + 1}, Dims{huge, huge}, Dims{0, huge}})
    EXPECT_THAT(message_of([&] { one.broadcast_to(shape); }), HasSubstr("the limit is 1099511627776"));
  const Tensor column = one.broadcast_to({1 << 30, 1});
  EXPECT_THAT(message_of([&] { matmul(column, column.transpose()); }), HasSubstr("the limit is 1099511627776"));
  EXPECT_THAT(message_of([&] { const Tensor far(one.buffer(), DType::f32, {1}, Dims{huge}); }),
              HasSubstr("the limit is"));
}

TEST(Limits, MoreMemoryThanTheMachineHasIsRefusedBeforeItIsTouched) {
  EXPECT_THAT(message_of<OutOfMemory>([] { Tensor::empty({limits::elements}, DType::f64); }),
              HasSubstr("the limit is this machine's memory"));
}

TEST(Limits, GraphsNestOnlySoDeep) {
  const auto nest = [](int depth) {
    Graph inner{"inner", Device::cpu()};
    inner.output("y", inner.input("x", {1}) + 1);
    for (int level = 0; level < depth; ++level) {
      Graph outer{"outer", Device::cpu()};
      outer.output("y", outer.add_graph(inner, {{"x", outer.input("x", {1})}}).at("y") + 1);
      inner = outer;
    }
    inner.build();
    return values_of(inner.run({{"x", Tensor::full({1}, 0, DType::f32)}}).at("y"));
  };
  EXPECT_THAT(nest(limits::nesting), are({limits::nesting + 1}));
  EXPECT_THAT(message_of([&] { nest(limits::nesting + 1); }), HasSubstr("the limit is 64"));
}

}  // namespace
}  // namespace baton::test
