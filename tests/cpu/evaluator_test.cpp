// Exprs that take the evaluator's special operations, against the reference.
#include <cmath>

#include "core/text.hpp"
#include "cpu/evaluator/activations.hpp"
#include "cpu/evaluator/affine_load.hpp"
#include "cpu/evaluator/axis_tables.hpp"
#include "cpu/evaluator/blend.hpp"
#include "cpu/evaluator/row_chain.hpp"
#include "cpu/random_routes.hpp"
#include "cpu/routes/loaded_axes.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/reduction.hpp"
#include "problem/lower/resize.hpp"
#include "problem/lower/sampling.hpp"

namespace baton::cpu {
namespace {

using namespace cases;
using enum DType;

class ExprEvaluator : public RandomRoutes {
 protected:
  Operand some_layout(DType dtype, const Dims& shape) {
    Dims order = identity_axes(shape.size());
    std::swap(order[static_cast<int>(between(0, shape.size() - 1))], order.back());
    Operand operand{dense_in_order(shape, order), dtype};
    if (one_in(4)) operand.strides.back() *= -1;
    return operand;
  }
  DType some_dtype() { return std::array{f32, f32, f16, i64, u8}[between(0, 4)]; }
};
BATON_FOR_EACH_INSTRUCTION_SET(ExprEvaluator);

TEST_P(ExprEvaluator, JoinsRandomPartsAlongEachAxis) {
  for (int number = 0; number < 60; ++number) {
    const DType dtype = some_dtype();
    const int axis = static_cast<int>(between(0, 2));
    Dims shape{size_up_to(5), size_up_to(40), size_up_to(90)};
    std::vector<Operand> parts(between(1, 6));
    for (Operand& part : parts) {
      shape[axis] = one_in(6) ? 0 : size_up_to(70);
      part = some_layout(dtype, shape);
    }
    check(of(formatted("concat {}", number), lower::Concat{axis}, parts));
  }
}

TEST_P(ExprEvaluator, PadsAndCropsRandomSides) {
  for (int number = 0; number < 40; ++number) {
    const DType dtype = some_dtype();
    using Mode = lower::Pad::Mode;
    lower::Pad pad{.mode = std::array{Mode::constant, Mode::edge, Mode::reflect, Mode::wrap}[number % 4]};
    for (int axis = 0; axis < 3; ++axis) {
      pad.before[axis] = between(-2, 4);
      pad.after[axis] = between(-2, 20);
    }
    std::vector operands{some_layout(dtype, {5, 5 + size_up_to(30), 5 + size_up_to(60)})};
    if (pad.mode == lower::Pad::Mode::constant) operands.push_back(dense(dtype, {}));
    check(of(formatted("pad {}", number), pad, operands));
  }
}

TEST_P(ExprEvaluator, ResizesThroughATableForEachAxis) {
  for (int number = 0; number < 12; ++number) {
    lower::Resize resize{.axis_count = 2};
    resize.sampling = number % 2 == 0 ? lower::Resize::Sampling::linear : lower::Resize::Sampling::floor;
    resize.axes[0] = {.axis = 1, .extent = between(4, 6)};
    resize.axes[1] = {.axis = 2, .extent = between(4, 150)};
    const Dims shape{number % 6 < 2 ? 130 : size_up_to(30) + 1, size_up_to(9), size_up_to(70)};
    const Operand image{dense_in_order(shape, one_in(2) ? Dims{0, 1, 2} : Dims{1, 2, 0}), one_in(4) ? f16 : f32};
    const Case resized = of(formatted("resize {}", number), resize, {image});
    EXPECT_TRUE(hoist_axis_tables(*GetParam(), resized.problem, {1, 2}).has_value());
    check(resized);
  }
}

TEST_P(ExprEvaluator, GathersColumnsWithZerosOutside) {
  // The longest table does not fit on the stack.
  for (const int64_t columns : {5, 40, 3000}) {
    for (const int64_t stride : {1, -3}) {
      const Operand output = dense(f32, {6, columns});
      const Expr value = Expr::load(0, f32, {Expr::index(0) - 1, Expr::index(1) * 2 / 3 - 2});
      check({"gather", {Map{}, output.shape, {strided(f32, {4, 21}, {70, stride})}, {{value, output}}}});
    }
  }
}

TEST_P(ExprEvaluator, BlendsRunsAndColumnsWithZerosOutside) {
  const Operand image = dense(f32, {3, 5, 90});
  const Operand output = dense(f32, {4, 9, 37});
  for (const int taps : {1, 2, 6}) {
    // A step of 0 stands for runs. One of 3 spreads a vector's columns too far for a permutation.
    for (const int64_t step : {0, 1, 3}) {
      std::optional<Expr> sum;
      for (int tap = 0; tap < taps; ++tap) {
        const Expr column = step == 0 ? Expr::index(2) : Expr::index(2) * (2 * step) / 2 + (tap - 2);
        Expr term = Expr::load(0, f32, {Expr::index(0), Expr::index(1) / 2 + (tap - 1), column});
        if (taps > 1) term = (step == 0 ? term : term * Expr::read(2, f32)) * Expr::read(1, f32);
        sum = sum ? *sum + term : term;
      }
      const Problem map{Map{},
                        output.shape,
                        {image, strided(f32, output.shape, {0, 1, 0}), strided(f32, output.shape, {0, 0, 1})},
                        {{*sum, output}}};
      const Problem hoisted = hoist_axis_tables(*GetParam(), map, {1, 2}).value().map;
      const Listing listing = flatten(output_values(hoisted));
      const std::vector<Varies> varies = variation_of(hoisted, listing, {1, 2}, Variation::uniform);
      EXPECT_EQ(blend_at(hoisted, listing, varies, listing.roots[0], {1, 2}).value().taps.size(), taps);
      check({formatted("{} taps, step {}", taps, step), map});
    }
  }
}

TEST_P(ExprEvaluator, BlendsRunsOfOneOrTwoVectors) {
  for (const int64_t channels : {3, 8, 13, 16, 27, 32}) {
    const Operand image = channels_last(f32, {2, channels, 5, 7});
    lower::Resize resize{.axis_count = 2};
    resize.sampling = lower::Resize::Sampling::linear;
    resize.axes[0] = {.axis = 2, .extent = 9};
    resize.axes[1] = {.axis = 3, .extent = 37};
    check(of("resize", resize, {image}));
    check(of("grid", lower::GridSample{}, {image, dense(f32, {2, 1, 3, 19}), dense(f32, {2, 1, 3, 19})}));
  }
}

TEST_P(ExprEvaluator, CopiesManySmallPlanesInOneTile) {
  const Operand planes = dense(f32, {2, 53, 6, 11});
  using Mode = lower::Pad::Mode;
  check(of("concat", lower::Concat{2}, {planes, planes}));
  check(of("constant pad", lower::Pad{.before = {0, 0, 1, 2}, .after = {0, 0, 2, 1}}, {planes, dense(f32, {})}));
  check(
      of("reflecting pad", lower::Pad{.before = {0, 0, 1, 2}, .after = {0, 0, 2, 7}, .mode = Mode::reflect}, {planes}));
  check(of("pad of runs", lower::Pad{.before = {0, 0, 2}, .after = {0, 0, 2}, .mode = Mode::edge}, {planes}));
  for (const auto sampling : {lower::Resize::Sampling::floor, lower::Resize::Sampling::linear}) {
    for (const int axes : {1, 2}) {
      lower::Resize resize{.axis_count = axes};
      resize.sampling = sampling;
      resize.axes[0] = {.axis = 2, .extent = 12};
      resize.axes[1] = {.axis = 3, .extent = 22};
      check(of("resize", resize, {planes}));
    }
  }
  for (const int64_t step : {-1, 2, 3, 4, 9}) {
    const Operand spread = strided(f32, {53, 3, 37}, {1500, 400, step});
    check({"slice", {Map{}, spread.shape, {spread}, {{Expr::read(0, f32), dense(f32, spread.shape)}}}});
  }
}

TEST_P(ExprEvaluator, LoadsByIndicesThatRowsShareOrNot) {
  for (const DType dtype : {f32, f16, i64}) {
    for (const int64_t columns : {7, 32, 300}) {
      const Operand output = dense(dtype, {9, columns});
      const Expr scattered =
          call(Op::remainder, {Expr::index(0) * 5 + Expr::index(1) * 3, Expr::constant(23, i64)}) - 1;
      const Expr value = Expr::load(0, dtype, {Expr::index(0) - 1, Expr::index(1) / 16, scattered});
      check({"load", {Map{}, output.shape, {dense(dtype, {7, 17, 20})}, {{value, output}}}});
    }
  }
}

TEST_P(ExprEvaluator, SamplesAnImageInRunsOfItsChannels) {
  const Dims shape{2, 70, 6, 9};
  const Operand coordinates = strided(f32, {2, 1, 25, 4}, {200, 0, 8, 2});
  using enum lower::GridSample::Interpolation;
  for (const auto interpolation : {nearest, linear, cubic}) {
    const lower::GridSample op{.interpolation = interpolation};
    const std::vector operands{channels_last(f32, shape), coordinates, coordinates};
    check(of("to planes", op, operands, {}, dense(f32, {2, 70, 25, 4})));
    check(of("from planes", op, {dense(f32, shape), coordinates, coordinates}));
  }
}

TEST_P(ExprEvaluator, PadsAndJoinsAcrossThePlanesOfADeepTile) {
  for (int number = 0; number < 20; ++number) {
    const DType dtype = one_in(4) ? i64 : f32;
    const Dims shape{between(30, 90), between(5, 12), between(13, 40)};
    lower::Pad pad;
    for (int axis = 0; axis < 3; ++axis) {
      pad.before[axis] = between(-2, axis == 0 ? 20 : 3);
      pad.after[axis] = between(-2, axis == 0 ? 20 : 3);
    }
    check(of(formatted("pad {}", number), pad, {dense(dtype, shape), dense(dtype, {})}));
    const auto part = [&] { return strided(dtype, {between(0, 40), shape[1], shape[2]}, {1000, shape[2] + 1, 1}); };
    check(of(formatted("concat {}", number), lower::Concat{0}, {part(), part(), dense(dtype, shape)}));
  }
  const Operand output = dense(f32, {40, 9, 20});
  for (const Expr& plane : {Expr::index(0) * -2 + 50, Expr::index(0) + Expr::index(1) - 3}) {
    const Expr value = Expr::load(0, f32, {plane, Expr::index(1) - 1, Expr::index(2)});
    check({"planes", {Map{}, output.shape, {dense(f32, {33, 7, 20})}, {{value, output}}}});
  }
}

TEST_P(ExprEvaluator, TransposesManySmallPlanes) {
  for (const Dims& shape : {Dims{70, 20, 20}, Dims{50, 7, 19}, Dims{41, 37, 4}, Dims{30, 2, 33}}) {
    const Operand input{dense_in_order(shape, {0, 2, 1}), f32};
    check({"transpose", {Map{}, shape, {input}, {{Expr::read(0, f32), dense(f32, shape)}}}});
    check({"transpose", {Map{}, shape, {dense(f32, shape)}, {{Expr::read(0, f32), input}}}});
  }
  // Neither of a plane's axes is contiguous, or the contiguous one is very short.
  for (const Dims& strides : {Dims{3000, 2, 40}, Dims{3000, -3, 64}, Dims{3000, 1, 4}, Dims{3000, 1, 7}}) {
    const Dims shape{20, strides[1] == 1 ? 3 : 9, 35};
    check({"strided", {Map{}, shape, {strided(f32, shape, strides)}, {{Expr::read(0, f32), dense(f32, shape)}}}});
  }
}

TEST_P(ExprEvaluator, PadsOneAxisInThreeParts) {
  for (const auto mode : {lower::Pad::Mode::reflect, lower::Pad::Mode::edge}) {
    for (int axis = 0; axis < 3; ++axis) {
      lower::Pad pad{.mode = mode};
      pad.before[axis] = between(-2, 6);
      pad.after[axis] = between(1, 6);
      const Case padded = of("pad", pad, {some_layout(some_dtype(), {7, 9, 300})});
      const Listing listing = flatten(output_values(padded.problem));
      EXPECT_TRUE(AffineLoad::of(*GetParam(), padded.problem, listing, listing.roots[0], {1, 2}).has_value());
      check(padded);
    }
  }
}

TEST_P(ExprEvaluator, KeepsValuesThatOnlyColumnsChangeFromTileToTile) {
  const Operand pixels = strided(f32, {3, 205, 24}, {5000, 24, 1});
  const Operand by_column = strided(f32, pixels.shape, {0, 0, 1});
  const Expr scale = call(Op::exp, {Expr::read(1, f32)}) + Expr::read(2, f32);
  const Expr value = call(Op::tanh, {Expr::read(0, f32)}) * scale - Expr::read(2, f32);
  check({"scaled", {Map{}, pixels.shape, {pixels, by_column, by_column}, {{value, dense(f32, pixels.shape)}}}});
  const Operand phases = strided(f32, {20, 14, 2, 14, 2}, {784, 14, 392, 1, 196});
  check({"pixel shuffle", {Map{}, phases.shape, {phases}, {{Expr::read(0, f32), dense(f32, phases.shape)}}}});
}

TEST(LoadedAxes, MergeOnlyWhereEveryOperandIsDenseAndNoIndexIsComputed) {
  const auto merged_shape = [](const Operand& input, const Expr& last_index) {
    const Expr value = Expr::load(0, f32, {Expr::index(0) / 2, Expr::index(1), last_index});
    return with_loaded_axes_merged({Map{}, {6, 4, 5}, {input}, {{value, dense(f32, {6, 4, 5})}}}).shape;
  };
  EXPECT_EQ(merged_shape(dense(f32, {3, 4, 5}), Expr::index(2)), (Dims{6, 1, 20}));
  EXPECT_EQ(merged_shape(dense(f32, {3, 4, 5}), Expr::index(2) - 1), (Dims{6, 4, 5}));
  EXPECT_EQ(merged_shape(dense(f32, {3, 4, 6}), Expr::index(2)), (Dims{6, 4, 5}));
  EXPECT_EQ(merged_shape(strided(f32, {3, 4, 5}, {40, 8, 1}), Expr::index(2)), (Dims{6, 4, 5}));
}

TEST_P(ExprEvaluator, ChainsTakeTheirOperandsByRowByColumnOrWhole) {
  for (int number = 0; number < 24; ++number) {
    const Operand array = dense(f32, {size_up_to(90) + 1, one_in(2) ? 48 : between(32, 70)});
    const Operand by_row = strided(f32, array.shape, {1, 0});
    const std::array kinds{by_row, strided(f32, array.shape, {0, 1}), strided(f32, array.shape, {80, 1})};
    const auto input = [](int slot) { return Expr::read(slot, f32); };
    const Expr scaled = (input(0) - input(1) - Expr::scalar(0, f32)) * input(1) * (input(2) + 1);
    const Expr value = call(Op::maximum, {scaled + input(3), constant_like(scaled, 0)});
    const Problem map{
        Map{}, array.shape, {kinds[2], by_row, kinds[number % 3], kinds[number / 3 % 3]}, {{value, array}}};
    const Listing listing = flatten({&value, 1});
    const std::vector<Varies> varies = variation_of(map, listing, {0, 1}, Variation::uniform);
    const RowChain chain = row_chain_at(listing, varies, listing.roots[0], array.shape[1]).value();
    EXPECT_EQ(std::ranges::count(chain.operands, -1), 0);
    check(with_nans({formatted("chain {}", number), map, {0.5}}, 97));
  }
}

TEST_P(ExprEvaluator, NormalisesRowsOfAnyLength) {
  // The last is too long for one tile.
  for (const int64_t length : {9, 17, 64, 203, 9000, 33000}) {
    const Operand rows = dense(f32, {length > 1000 ? 2 : 50, length});
    Case norm =
        of("norm", lower::Normalize{1, true, true, true}, {rows, dense(f32, {length}), dense(f32, {length})}, {1e-5});
    check(norm);
    check(with_nans(of("softmax", lower::Softmax{lower::AxisList::of("softmax", {1})}, {rows}), 2 * length - 1));
    check(with_nans(of("log softmax", lower::Softmax{lower::AxisList::of("softmax", {1}), true}, {rows}),
                    2 * length - 1));
  }
}

TEST_P(ExprEvaluator, TakesASoftmaxDownColumnsInOneTileOrSeveral) {
  for (const Dims& shape : {Dims{2, 9, 144}, Dims{2, 300, 48}, Dims{1, 70, 37}}) {
    check(of("log softmax", lower::Softmax{lower::AxisList::of("softmax", {1}), true}, {dense(f32, shape)}));
    for (const DType dtype : {f32, f16})
      check(with_nans(of("softmax", lower::Softmax{lower::AxisList::of("softmax", {1})}, {dense(dtype, shape)}), 997));
  }
}

TEST_P(ExprEvaluator, PowersFollowCForEveryKindOfArgument) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  static constexpr std::array values{0.0,  -0.0, 1e-42, 1e-20, 0.3,  1.0,  1.001,    2.0,      3.0,
                                     77.7, 1e4,  1e30,  -0.5,  -2.0, -3.0, infinity, -infinity};
  constexpr int64_t count = std::ssize(values);
  const Operand array = dense(f32, {count * count * chunk});
  const Expr power = call(Op::power, {Expr::read(0, f32), Expr::read(1, f32)});
  Case powers{"powers", {Map{}, array.shape, {array, array}, {{power, array}}}};
  // A pair fills a chunk, so that no other pair sends it to the scalar definition.
  powers.data = [](int input, int64_t position) { return values[position / chunk / (input == 0 ? count : 1) % count]; };
  check(powers);
}

TEST(AxisTables, LeaveConcatAndConstantPadToTheirStridedCopies) {
  const Operand part = dense(f32, {40, 30});
  lower::Pad pad;
  pad.before[0] = pad.after[1] = 2;
  for (const Case& map : {of("", lower::Concat{1}, {part, part}), of("", pad, {part, dense(f32, {})})}) {
    EXPECT_FALSE(hoist_axis_tables(*supported_kernels().front(), map.problem, {0, 1}).has_value());
    const Listing listing = flatten(output_values(map.problem));
    EXPECT_TRUE(
        AffineLoad::of(*supported_kernels().front(), map.problem, listing, listing.roots[0], {0, 1}).has_value());
  }
}

TEST_P(ExprEvaluator, TransposesBlocksOfEachSize) {
  for (const DType dtype : {f32, i64}) {
    for (const Dims& shape :
         {Dims{3, 70}, Dims{70, 3}, Dims{5, 9}, Dims{9, 40}, Dims{37, 50}, Dims{70, 2}, Dims{21, 512}}) {
      const Operand columns{dense_in_order(shape, {1, 0}), dtype};
      check({"transpose", {Map{}, shape, {columns}, {{Expr::read(0, dtype), dense(dtype, shape)}}}});
    }
  }
}

TEST_P(ExprEvaluator, ADecomposedGeluTakesItsConstantsFromAnywhere) {
  const Operand array = dense(f32, {3, 400});
  const Expr x = Expr::read(0, f32) * 5;
  const Expr value = x * (call(Op::erf, {x / Expr::scalar(0, f32)}) + Expr::read(1, f32));
  for (const Operand& addend : {array, strided(f32, array.shape, {1, 0})}) {
    check(with_nans({"gate", {Map{}, array.shape, {array, addend}, {{value, array}}}, {-1.4}}, 97));
  }
}

TEST_P(ExprEvaluator, JoinsPartsWhoseBorderCrossesRowsAndColumns) {
  for (const Dims& shape : {Dims{58, 2}, Dims{3, 50}, Dims{40, 40}}) {
    const Expr place = Expr::index(0) * between(1, 3) + Expr::index(1) * between(1, 60);
    const Expr later = place - 45;
    const Expr value = select(call(Op::less, {later, constant_like(later, 0)}), Expr::load(0, f32, {place - 3}),
                              Expr::load(1, f32, {later}));
    check({"slanted", {Map{}, shape, {dense(f32, {30}), dense(f32, {90})}, {{value, dense(f32, shape)}}}});
  }
}

TEST_P(ExprEvaluator, LoadsShiftedRunsWithZerosOutside) {
  for (const int64_t shift : {-50, -20, -3, 0, 5, 40}) {
    for (const DType dtype : {f32, i8}) {
      const Operand output = dense(dtype, {5, 37});
      const Expr value = Expr::load(0, dtype, {Expr::index(0) - 1, Expr::index(1) + shift + Expr::index(0)});
      check({formatted("shift {}", shift),
             {Map{}, output.shape, {strided(dtype, {3, 30}, {70, -2})}, {{value, output}}}});
    }
  }
}

TEST_P(ExprEvaluator, TakesMoreLiveValuesThanTheStackHolds) {
  const Operand array = dense(f64, {40});
  std::vector<Expr> terms{Expr::read(0, f64)};
  while (terms.size() < 400) terms.push_back(terms.back() + 1.0);
  Expr sum = terms.back();
  for (const Expr& term : terms) sum = sum + term;
  check({"long", {Map{}, array.shape, {array}, {{sum, array}}}});
}

TEST_P(ExprEvaluator, FunctionsHoldTheirBoundsOverTheWholeRange) {
  constexpr int64_t count = 20000;
  for (const char* name :
       {"exp", "tanh", "erf", "log", "sin", "cos", "softplus", "sigmoid", "silu", "gelu", "gelu_tanh", "hardswish"}) {
    Case sweep = of(name, lower::Elementwise{&function_named(name)}, {dense(f32, {count})});
    sweep.data = [](int /*input*/, int64_t position) {
      const double size = std::exp2(-16 + 30 * static_cast<double>(position) / count);
      return position % 2 == 0 ? size : -size;
    };
    check(sweep);
  }
}

TEST(Activations, AreFoundOnlyWhereEveryPartFits) {
  const Expr x = Expr::read(0, f32);
  const Expr y = Expr::read(1, f32);
  const auto found_in = [](const Expr& value) -> std::optional<Activation> {
    const Listing listing = flatten({&value, 1});
    const std::optional<FoundActivation> found = activation_at(listing, listing.roots.front());
    return found ? std::optional{found->activation} : std::nullopt;
  };
  const auto of_one = [](std::string_view name, const Expr& value) { return function_named(name).build({&value, 1}); };
  EXPECT_EQ(found_in(of_one("gelu", x + y)), Activation::gelu);
  EXPECT_EQ(found_in(x * of_one("sigmoid", x)), Activation::silu);
  const Expr gate = call(Op::erf, {x / Expr::scalar(0, f32)}) + Expr::scalar(1, f32);
  EXPECT_EQ(found_in(gate * x), Activation::erf_gate);
  EXPECT_EQ(found_in(gate * y), std::nullopt);
  EXPECT_EQ(found_in(y * of_one("sigmoid", x)), std::nullopt);
  EXPECT_EQ(found_in(x / (call(Op::exp, {-x}) + 2)), std::nullopt);
  EXPECT_EQ(found_in(of_one("gelu", Expr::read(0, f64))), std::nullopt);
}

}  // namespace
}  // namespace baton::cpu
