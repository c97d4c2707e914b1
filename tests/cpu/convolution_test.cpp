// The convolutions that don't gather whole windows of all channels: transposed ones, narrow groups and few filters.
#include <cmath>

#include "core/text.hpp"
#include "cpu/random_routes.hpp"

namespace baton::cpu {
namespace {

using namespace cases;
using enum DType;

class Convolution : public RandomRoutes {
 protected:
  /// The filter is input 1.
  static Case with_infinite_weight(Case base, int64_t at) {
    base.data = [at](int input, int64_t position) {
      return input == 1 && position == at ? std::optional{std::numeric_limits<double>::infinity()} : std::nullopt;
    };
    return base;
  }
};
BATON_FOR_EACH_INSTRUCTION_SET(Convolution);

TEST_P(Convolution, TransposedOnesOfAnyStrideDilationAndGroups) {
  for (int number = 0; number < 60; ++number) {
    const DType dtype = some_floating();
    const bool is_narrow = one_in(4);
    const int64_t groups = is_narrow ? size_up_to(30) : between(1, 2);
    const int64_t channels = is_narrow ? between(1, 2) : size_up_to(30);
    const Dims filter{groups * channels, is_narrow ? channels : size_up_to(40), between(1, 4), between(2, 5)};
    const Dims image{between(1, 2), groups * channels, between(1, 5), between(2, 12)};
    const lower::ConvTranspose2d op{.stride = {between(1, 3), between(2, 4)},
                                    .padding = {0, 0, between(0, 1), between(0, 1)},
                                    .dilation = {between(1, 2), one_in(4) ? between(2, 3) : 1},
                                    .groups = groups};
    const Case layer = of(formatted("transposed {}", number), op,
                          {one_in(4) ? dense(dtype, image) : channels_last(dtype, image),
                           maybe_constant(dense(dtype, filter)), dense(dtype, {groups * filter[1]})});
    check(with_some_epilogue(one_in(4) ? with_infinite_weight(layer, 1) : layer));
  }
  for (const char* family : {"cpu.conv", "cpu.depthwise"}) EXPECT_TRUE(families_.contains(family)) << family;
}

TEST_P(Convolution, AnInverseStftAddsLongFramesThatOverlap) {
  const std::vector operands{dense(f32, {1, 10, 1, 70}), constant(dense(f32, {10, 1, 1, 200}))};
  check(of("inverse STFT", lower::ConvTranspose2d{.stride = {1, 50}}, operands), starting_with("cpu.conv/col2im"));
}

TEST_P(Convolution, FewTransposedFiltersMultiplyAPlanarImageInPlace) {
  for (int number = 0; number < 24; ++number) {
    const int64_t groups = between(1, 2);
    const int64_t channels = between(2, 70);
    const Dims filter{groups * channels, between(1, 3), between(1, 4), between(2, 4)};
    // Every sixth image is wider than a tile, and some have gaps between their lines.
    const Dims shape{between(1, 2), groups * channels, between(1, 9), number % 6 == 0 ? 300 : between(2, 40)};
    const Operand image =
        strided(f32, shape, row_major(Dims{shape[0], shape[1], shape[2], shape[3] + number % 2}).strides);
    const lower::ConvTranspose2d op{.stride = {between(1, 3), between(2, 4)},
                                    .padding = {0, 0, between(0, 1), between(0, 1)},
                                    .dilation = {between(1, 2), between(1, 2)},
                                    .groups = groups};
    const Case layer = of(formatted("planar transposed {}", number), op,
                          {image, maybe_constant(dense(f32, filter)), dense(f32, {groups * filter[1]})});
    check(with_some_epilogue(one_in(4) ? with_infinite_weight(layer, 1) : layer),
          starting_with("cpu.conv/col2im-planar"));
  }
}

TEST_P(Convolution, OneFilterRunsByCol2im) {
  for (int number = 0; number < 12; ++number) {
    const int64_t groups = between(1, 2);
    const int64_t channels = between(4, 20);
    const lower::Conv2d op{.padding = {between(0, 3), between(0, 3), between(0, 3), between(0, 3)}, .groups = groups};
    const Case layer = convolution({2, groups * channels, between(5, 20), between(7, 60)},
                                   {groups, channels, between(1, 5), between(2, 7)}, op, some_floating());
    check(with_some_epilogue(layer), starting_with("cpu.conv/col2im"));
  }
}

TEST_P(Convolution, NarrowGroupsKeepTheirNansToThemselves) {
  for (int64_t group = 1; group <= machine().kernels->lanes(f32); group *= 2) {
    for (const int64_t width : {2, 3, 5, 7}) {
      const int64_t groups = between(1, 11);
      const lower::Conv2d op{.stride = {1, width == 2 ? 2 : 1}, .padding = 1, .groups = groups};
      const Case layer = convolution({1, groups * group, 4, 27}, {groups * group, group, 3, width}, op);
      check(with_some_epilogue(with_nans(layer, 701)), starting_with("cpu.depthwise"));
    }
  }
}

TEST_P(Convolution, BandsTakeAnyWindowOverPlanesOrPixels) {
  for (int number = 0; number < 36; ++number) {
    // Every sixth image is wider than a band.
    const int64_t channels = number % 6 == 0 ? 17 : between(1, 40);
    const Dims shape{between(1, 2), channels, number % 6 == 0 ? 3 : between(5, 14),
                     number % 6 == 0 ? between(390, 420) : between(9, 30)};
    const DType dtype = one_in(5) ? f16 : f32;
    const Operand image = one_in(2) ? dense(dtype, shape) : channels_last(dtype, shape);
    const Dims size{between(1, 3), between(1, 5)};
    const int64_t stride = one_in(3) ? between(2, 3) : 1;
    if (number % 4 == 3) {
      const lower::Pool2d pool{.size = {size[0], size[1]},
                               .stride = stride,
                               .padding = {size[0] / 2, 0, size[1] - 1, size[1] / 2},
                               .pooling = static_cast<Pooling>(number / 4 % 3)};
      check(with_nans(of(formatted("pool {}", number), pool, {image}), 701), starting_with("cpu.pool/banded"));
      continue;
    }
    const lower::Conv2d op{.stride = stride,
                           .padding = {between(1, 3), between(1, 3), between(0, 3), between(0, 3)},
                           .dilation = one_in(5) ? 2 : 1,
                           .groups = channels};
    const Case layer =
        of(formatted("depthwise {}", number), op,
           {image, maybe_constant(dense(dtype, {channels, 1, size[0], size[1]})), dense(dtype, {channels})});
    check(with_some_epilogue(one_in(4) ? with_infinite_weight(layer, 0) : layer),
          starting_with("cpu.depthwise/banded"));
  }
}

TEST_P(Convolution, PixelsFillTheLanesForAnyWindowGroupsAndLayouts) {
  for (int number = 0; number < 48; ++number) {
    // Every eighth image is wider than a tile.
    const bool is_long = number % 8 < 2;
    const int64_t groups = one_in(2) ? 1 : size_up_to(is_long ? 2 : 20);
    const int64_t channels = between(1, is_long ? 2 : 5);
    const int64_t filters = groups == 1 ? size_up_to(is_long ? 9 : 40) : between(1, 3);
    const Dims shape{between(1, 2), groups * channels, is_long ? 5 : between(5, 22),
                     is_long ? between(1500, 2500) / groups : between(9, 40)};
    const Operand image = one_in(3) ? channels_last(one_in(3) ? f16 : f32, shape) : dense(f32, shape);
    const Dims size{between(1, 3), between(1, 5)};
    const Pair stride{between(1, 2), between(1, 5)};
    const Pair dilation{between(1, 2), between(1, 2)};
    const auto layer_of = [&](const auto& op, const Dims& filter) {
      const std::vector operands{image, maybe_constant(dense(f32, filter)), dense(f32, {groups * filters})};
      const Case layer = of(formatted("planar {}", number), op, operands);
      const Dims& output = layer.problem.shape;
      return one_in(4) ? layer
                       : of(layer.name, op, operands, {}, dense(f32, {output[0], output[3], output[1], output[2]}));
    };
    const lower::Conv2d op{.stride = stride,
                           .padding = {between(0, 2), between(0, 2), between(0, 4), between(0, 4)},
                           .dilation = dilation,
                           .groups = groups};
    const lower::ConvTranspose2d overlapping{
        .stride = {stride.height, between(2, 4)}, .dilation = dilation, .groups = groups};
    const lower::ConvTranspose2d abutting{.stride = {size[0], size[1]}, .groups = groups};
    const Case layer =
        number % 3 > 0 ? layer_of(op, {groups * filters, channels, size[0], size[1]})
                       : layer_of(one_in(2) ? overlapping : abutting, {groups * channels, filters, size[0], size[1]});
    check(with_some_epilogue(one_in(4) ? with_infinite_weight(layer, 0) : with_nans(layer, 701)),
          starting_with("cpu.planar"));
  }
}

TEST_P(Convolution, PatchesOfAPlanarImageAreSplitInOnePass) {
  for (const int64_t side : {3, 4, 5, 8}) {
    for (const int64_t padding : {int64_t{0}, int64_t{1}, side}) {
      const Dims shape{1, between(1, 3), between(side, 3 * side), between(17 * side, 40 * side)};
      const lower::Conv2d op{.stride = side, .padding = {0, 1, padding, between(0, side)}};
      const Operand filter = dense(f32, {between(1, 7), shape[1], side, side + between(0, 1)});
      check(of("patches", op, {dense(f32, shape), constant(filter)}), starting_with("cpu.planar"));
    }
  }
}

TEST_P(Convolution, PlanesArePooledWithoutTransposes) {
  for (int number = 0; number < 36; ++number) {
    // Every ninth image is wider than a band.
    const Dims shape = number % 9 == 0 ? Dims{1, 2, 5, between(3100, 4000)}
                                       : Dims{between(1, 2), size_up_to(12), between(5, 50), between(13, 140)};
    const Pair size{between(1, 3), between(1, 7)};
    const lower::Pool2d pool{.size = size,
                             .stride = {between(1, 3), between(1, 9)},
                             .padding = {size.height / 2, 0, between(0, size.width - 1), size.width / 2},
                             .dilation = one_in(4) ? 2 : 1,
                             .pooling = static_cast<Pooling>(between(0, 2)),
                             .ceil_mode = one_in(2)};
    check(with_nans(of(formatted("pool {}", number), pool, {dense(f32, shape)}), 701),
          starting_with("cpu.pool/planar"));
  }
}

TEST_P(Convolution, ADepthMultiplierRepeatsTheChannels) {
  for (const int64_t multiplier : {2, 3, 8}) {
    const int64_t channels = between(2, 40);
    const Case layer = convolution({2, channels, 5, 13}, {channels * multiplier, 1, 3, 3},
                                   {.padding = 1, .groups = channels}, some_floating());
    check(with_some_epilogue(with_nans(layer, 701)), starting_with("cpu.depthwise"));
  }
}

TEST_P(Convolution, FewChannelsFillTheLanesWithNeighbouringPixels) {
  for (const int64_t channels : {1, 2, 3, 8}) {
    for (const int64_t lines : {1, 3}) {
      const Dims image{1, channels, lines, between(130, 300)};
      const Case layer =
          convolution(image, {channels, 1, lines, 5}, {.padding = {0, 0, 2, 1}, .groups = channels}, some_floating());
      check(with_some_epilogue(layer), starting_with("cpu.depthwise"));
      check(with_infinite_weight(layer, 0), starting_with("cpu.depthwise"));
      const lower::Pool2d pool{
          .size = {lines, 4}, .padding = {0, 0, 1, 2}, .pooling = one_in(2) ? Pooling::max : Pooling::average};
      check(of("few channels", pool, {one_in(2) ? dense(f32, image) : channels_last(f32, image)}));
    }
  }
}

TEST_P(Convolution, AnInfiniteWeightTimesThePaddingIsNanOnEveryRoute) {
  check(with_infinite_weight(convolution({1, 6, 5, 12}, {6, 1, 3, 3}, {.padding = 1, .groups = 6}), 9));
  check(with_infinite_weight(convolution({1, 6, 5, 12}, {6, 2, 3, 3}, {.padding = 4, .groups = 3}), 19));
  check(with_infinite_weight(convolution({1, 6, 5, 12}, {1, 6, 3, 3}, {.padding = 1}), 0));
  EXPECT_TRUE(families_.contains("cpu.depthwise"));
}

TEST_P(Convolution, TapsWhollyInThePaddingAreSkippedUnlessAWeightIsInfinite) {
  for (const int64_t dilation : {3, 6, 11}) {
    const Case layer = convolution({1, 300, 3, 10}, {20, 300, 3, 3}, {.padding = dilation, .dilation = dilation});
    check(with_epilogue(layer, "relu", true));
    check(with_infinite_weight(layer, 19 * 9 * 300 + 350));
    check(convolution({1, 20, 9, 14}, {20, 1, 3, 3},
                      {.stride = {1, dilation % 2 + 1}, .padding = dilation, .dilation = dilation, .groups = 20}));
  }
}

}  // namespace
}  // namespace baton::cpu
