#include "check/cases.hpp"
#include "core/text.hpp"

namespace baton::cases {
namespace {

using enum DType;
using lower::Conv2d;
using lower::Pool2d;

/// A convolution as it is in a graph: channels-last, with a constant filter and bias.
Case layer(std::string_view label, DType dtype, const Dims& image, const Dims& filter, const Conv2d& op) {
  return of(label, op,
            {channels_last(dtype, image), constant(dense(dtype, filter)), constant(dense(dtype, {filter[0]}))});
}

/// A model's first layer, which casts an NCHW f32 image as it loads it.
Case stem(DType dtype) {
  Case first = layer("stem", dtype, {1, 3, 37, 40}, {64, 3, 7, 7}, {.stride = 2, .padding = 3});
  first.problem.inputs[0] = with_axes(dense(f32, {1, 3, 37, 40}), {0, 2, 3, 1});
  std::get<Conv>(first.problem.kind).image.value = cast(Expr::read(0, f32), dtype);
  return with_epilogue(first, "relu", false);
}

Case transposed(DType dtype) {
  Case spread = of("image dilation", Conv2d{.padding = 2},
                   {channels_last(dtype, {1, 16, 9, 13}), channels_last(dtype, {8, 16, 3, 3})});
  Conv& conv = std::get<Conv>(spread.problem.kind);
  spread.problem.inputs[0] = dense(dtype, {1, 5, 5, 16});
  conv.image.shape = spread.problem.inputs[0].shape;
  conv.image_dilation = {2, 3};
  return spread;
}

/// As it is in a graph, with the filter [c, o / groups, r, s].
Case transposed(std::string_view label, DType dtype, const Dims& image, const Dims& filter,
                const lower::ConvTranspose2d& op) {
  return of(
      formatted("transposed, {}", label), op,
      {channels_last(dtype, image), constant(dense(dtype, filter)), constant(dense(dtype, {filter[1] * op.groups}))});
}

Case with_an_infinite_weight(Case base) {
  base.data = [](int input, int64_t position) {
    return input == 1 && position == 5 ? std::optional{std::numeric_limits<double>::infinity()} : std::nullopt;
  };
  base.name += ", an infinite weight";
  return base;
}

void add_transposed_convolutions(std::vector<Case>& all, DType dtype) {
  all.push_back(transposed(dtype));
  all.push_back(
      with_an_infinite_weight(transposed("4x4", dtype, {2, 16, 5, 6}, {16, 8, 4, 4}, {.stride = 2, .padding = 1})));
  all.push_back(transposed("grouped and dilated", dtype, {1, 16, 4, 5}, {16, 3, 3, 4},
                           {.stride = {3, 4}, .padding = {-1, 2, 1, -2}, .dilation = 2, .groups = 2}));
  all.push_back(with_an_infinite_weight(
      transposed("depthwise", dtype, {2, 16, 5, 4}, {16, 1, 3, 4}, {.stride = 2, .padding = 1, .groups = 16})));
  all.push_back(transposed("narrow groups", dtype, {1, 6, 3, 4}, {6, 3, 2, 2}, {.stride = 3, .groups = 3}));
  all.push_back(with_an_infinite_weight(
      transposed("groups of 4", dtype, {2, 12, 9, 12}, {12, 4, 3, 3}, {.stride = 2, .padding = 1, .groups = 3})));
}

void add_common_convolutions(std::vector<Case>& all, DType dtype) {
  all.push_back(with_epilogue(layer("padded", dtype, {2, 32, 13, 14}, {72, 32, 3, 3}, {.padding = 1}), "relu", true));
  all.push_back(of("planar, uneven padding", Conv2d{.stride = {2, 1}, .padding = {0, 3, 1, 2}, .dilation = {1, 2}},
                   {dense(dtype, {2, 5, 11, 9}), dense(dtype, {7, 5, 2, 4})}, {}, dense(dtype, {2, 7, 7, 6})));
}

void add_convolutions(std::vector<Case>& all, DType dtype) {
  all.push_back(stem(dtype));
  all.push_back(layer("patches", dtype, {2, 3, 26, 19}, {40, 3, 8, 4}, {.stride = {8, 4}}));
  all.push_back(
      of("planar patches", Conv2d{.stride = 16}, {dense(dtype, {1, 3, 48, 35}), dense(dtype, {24, 3, 16, 16})}));
  all.push_back(layer("pointwise", dtype, {3, 64, 9, 9}, {136, 64, 1, 1}, {}));
  all.push_back(layer("pointwise", dtype, {1, 64, 14, 15}, {64, 64, 1, 1}, {.stride = 2}));
  all.push_back(with_epilogue(layer("deep", dtype, {1, 256, 7, 7}, {64, 256, 3, 3}, {.padding = 1}), "silu", false));
  all.push_back(with_epilogue(layer("a halo around squares", dtype, {2, 96, 15, 23}, {72, 96, 3, 3}, {.padding = 1}),
                              "relu", true));
  all.push_back(
      layer("a halo along a line", dtype, {2, 32, 1, 190}, {32, 32, 1, 7}, {.padding = {0, 9}, .dilation = {1, 3}}));
  all.push_back(layer("a halo of short pixels", dtype, {1, 16, 17, 19}, {40, 16, 2, 4}, {}));
  all.push_back(layer("dilated", dtype, {1, 16, 17, 12}, {24, 16, 3, 3}, {.stride = 2, .padding = 2, .dilation = 2}));
  all.push_back(layer("grouped", dtype, {2, 32, 8, 8}, {48, 8, 3, 3}, {.padding = 1, .groups = 4}));
  all.push_back(with_epilogue(layer("groups of 16", dtype, {2, 48, 9, 7}, {48, 16, 3, 3}, {.padding = 1, .groups = 3}),
                              "relu", true));
  all.push_back(with_epilogue(
      layer("groups of 64", dtype, {1, 128, 8, 15}, {128, 64, 3, 3}, {.padding = 1, .groups = 2}), "relu", true));
  all.push_back(layer("groups of 32", dtype, {1, 64, 11, 9}, {16, 32, 3, 5}, {.stride = 2, .padding = 2, .groups = 2}));
  all.push_back(
      layer("groups of 8", dtype, {1, 16, 10, 6}, {64, 8, 2, 3}, {.padding = 3, .dilation = {5, 2}, .groups = 2}));
  const std::vector pointwise{dense(dtype, {2, 40, 6, 12}), dense(dtype, {24, 40, 1, 1}), dense(dtype, {24})};
  all.push_back(of("planar pointwise", Conv2d{}, pointwise));
  all.push_back(of("all planar pointwise", Conv2d{}, pointwise, {}, dense(dtype, {2, 24, 6, 12})));
  all.push_back(of("few planar filters", Conv2d{.padding = 1},
                   {channels_last(dtype, {1, 16, 6, 7}), dense(dtype, {3, 16, 3, 3})}, {}, dense(dtype, {1, 3, 6, 7})));
  all.push_back(layer("few filters of 72 channels", dtype, {2, 72, 9, 5}, {3, 72, 1, 1}, {}));
  all.push_back(layer("one filter", dtype, {1, 48, 12, 9}, {1, 48, 7, 7}, {.padding = 3}));
  all.push_back(layer("narrow groups", dtype, {2, 24, 9, 7}, {24, 4, 3, 3}, {.padding = 1, .groups = 6}));
  all.push_back(layer("depthwise", dtype, {2, 40, 15, 13}, {40, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 40}));
  all.push_back(layer("depthwise, doubled", dtype, {1, 5, 9, 9}, {10, 1, 5, 5}, {.padding = 2, .groups = 5}));
  all.push_back(layer("padding past the window", dtype, {1, 8, 3, 3}, {8, 8, 2, 2}, {.padding = 3}));
  all.push_back(layer("wide", dtype, {1, 2, 1, 66000}, {2, 2, 1, 3}, {}));
  all.push_back(layer("no channels", dtype, {1, 0, 4, 4}, {3, 0, 3, 3}, {}));
  all.push_back(with_nans(
      with_epilogue(layer("padded", dtype, {1, 16, 12, 12}, {16, 16, 3, 3}, {.padding = 1}), "relu", false), 999));
  all.push_back(of("unaligned and reversed", Conv2d{.padding = 1},
                   {unaligned(channels_last(dtype, {1, 8, 6, 7})), strided(dtype, {8, 8, 3, 3}, {72, 9, -3, -1})}));
  all.push_back(layer("long", dtype, {2, 1, 1, 300}, {10, 1, 1, 50}, {.stride = {1, 12}, .padding = {0, 7}}));
  all.push_back(
      layer("long, one filter", dtype, {2, 1, 1, 304}, {1, 1, 1, 41}, {.stride = {1, 3}, .padding = {0, 20}}));
  all.push_back(layer("long, stereo", dtype, {1, 2, 2, 90}, {40, 2, 1, 19}, {}));
  // One of cuDNN's f32 engines skips the padding, and so gives no NaN there.
  const Case few = layer("few filters", dtype, {2, 32, 7, 9}, {3, 32, 3, 3}, {.padding = {2, 1}, .dilation = {2, 1}});
  all.push_back(dtype == f16 ? with_an_infinite_weight(few) : few);
  all.push_back(of("all planar", Conv2d{.padding = 1, .groups = 24},
                   {dense(dtype, {2, 24, 9, 10}), dense(dtype, {24, 1, 3, 3})}, {}, dense(dtype, {2, 24, 9, 10})));
  all.push_back(with_epilogue(
      of("planar groups", Conv2d{.stride = {1, 2}, .padding = {2, 1, 3, 0}, .dilation = {2, 1}, .groups = 2},
         {dense(dtype, {2, 6, 9, 32}), dense(dtype, {4, 3, 3, 5})}, {}, dense(dtype, {2, 4, 8, 16})),
      "relu", true));
  all.push_back(of("planar, large window", Conv2d{.padding = 4, .groups = 3},
                   {dense(dtype, {1, 3, 7, 24}), dense(dtype, {3, 1, 9, 9})}, {}, dense(dtype, {1, 3, 7, 24})));
  all.push_back(layer("odd channels", dtype, {2, 19, 6, 7}, {16, 19, 3, 3}, {.padding = 1}));
  all.push_back(layer("depthwise, long", dtype, {2, 16, 1, 70}, {16, 1, 1, 31}, {.padding = {0, 15}, .groups = 16}));
  all.push_back(
      layer("depthwise, dilated", dtype, {1, 8, 9, 30}, {8, 1, 3, 3}, {.padding = 12, .dilation = 12, .groups = 8}));
  add_transposed_convolutions(all, dtype);
}

void add_pools(std::vector<Case>& all, DType dtype) {
  const Operand image = channels_last(dtype, {2, 40, 13, 12});
  all.push_back(with_nans(of("max", Pool2d{.size = 3, .stride = 2, .padding = 1}, {image}), 97));
  all.push_back(of("max, planar, ceil", Pool2d{.size = {2, 3}, .stride = 2, .dilation = 2, .ceil_mode = true},
                   {dense(dtype, {2, 3, 10, 12})}));
  Pool2d average{.size = 4, .stride = 2, .padding = {1, 1, 0, 2}, .pooling = Pooling::average, .ceil_mode = true};
  all.push_back(with_epilogue(of("average", average, {unaligned(image)}), "tanh", true));
  average.pooling = Pooling::average_with_padding;
  all.push_back(of("average with padding", average, {image}));
  average.size = {7, 6};
  all.push_back(of("wide average", average, {image}));
  all.push_back(of("average, far apart", Pool2d{.size = {2, 20}, .stride = {1, 18}, .pooling = Pooling::average},
                   {dense(dtype, {5, 1, 3, 60})}));
  all.push_back(with_nans(of("wide max", Pool2d{.size = 9, .padding = 4}, {image}), 2001));
}

}  // namespace

void add_window_cases(std::vector<Case>& all) {
  for (const DType dtype : {f32, f16, bf16, f64}) {
    add_common_convolutions(all, dtype);
    add_pools(all, dtype);
  }
  for (const DType dtype : {f32, f16}) add_convolutions(all, dtype);
  all.push_back(of("integers", Conv2d{.padding = 1}, {channels_last(u8, {1, 16, 6, 6}), dense(i8, {8, 16, 3, 3})}));
  all.push_back(of("max of i8", Pool2d{.size = 3, .padding = 1}, {channels_last(i8, {1, 9, 6, 6})}));
}

}  // namespace baton::cases
