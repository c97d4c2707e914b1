#include "cuda/tile_cases.hpp"

#include "core/text.hpp"
#include "problem/lower/attention.hpp"

namespace baton::cuda {
namespace {

using namespace cases;
using enum DType;
using lower::Conv2d;
using lower::Product;

Case product(DType dtype, int64_t m, int64_t n, int64_t k, bool transpose_a = false, bool transpose_b = true) {
  const Product op{.transpose_a = transpose_a, .transpose_b = transpose_b, .precision = Precision::tf32};
  return of(formatted("{}{}", transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N'), op,
            {dense(dtype, transpose_a ? Dims{k, m} : Dims{m, k}), dense(dtype, transpose_b ? Dims{n, k} : Dims{k, n})});
}

Case linear(DType dtype, int64_t m, int64_t n, int64_t k) {
  return of("layer", Product{.transpose_b = true, .has_bias = true},
            {dense(dtype, {m, k}), constant(dense(dtype, {n, k})), constant(dense(dtype, {n}))});
}

Case layer(DType dtype, const Dims& image, const Dims& filter, const Conv2d& op) {
  return of(formatted("filter {}", filter), op,
            {channels_last(dtype, image), constant(channels_last(dtype, filter)), constant(dense(dtype, {filter[0]}))});
}

void add_products(std::vector<Case>& all) {
  all.push_back(product(bf16, 2200, 2104, 136));
  all.push_back(product(f16, 2056, 2184, 72, true, false));
  all.push_back(product(f16, 520, 488, 456, false, false));
  all.push_back(of("rows that end within a chunk", Product{.transpose_b = true},
                   {strided(f16, {300, 203}, {208, 1}), strided(f16, {170, 203}, {208, 1})}));
  all.push_back(product(bf16, 1500, 2051, 67));
  all.push_back(product(bf16, 128, 136, 16392));
  all.push_back(with_epilogue(linear(bf16, 2304, 1096, 72), "gelu", true));
  all.push_back(with_epilogue(linear(f16, 128, 384, 1536), "relu", true));
  all.push_back(linear(f16, 5, 2056, 2056));
  all.push_back(linear(bf16, 21, 2440, 3080));
  all.push_back(of("two batch axes", Product{.transpose_b = true},
                   {strided(f16, {5, 12, 200, 64}, {153600, 64, 768, 1}), dense(f16, {12, 136, 64})}));
  for (const DType dtype : {f32, f8e4m3, i8}) {
    all.push_back(product(dtype, 1700, 1712, 144));
    all.push_back(product(dtype, 144, 208, 1040, true, false));
  }
}

void add_convolutions(std::vector<Case>& all) {
  all.push_back(with_epilogue(layer(f16, {6, 64, 56, 56}, {64, 64, 3, 3}, {.padding = 1}), "relu", true));
  all.push_back(with_epilogue(layer(bf16, {7, 64, 56, 56}, {136, 64, 1, 1}, {}), "relu", true));
  all.push_back(layer(f16, {1, 512, 7, 7}, {512, 512, 3, 3}, {.padding = 1}));
  all.push_back(layer(f16, {3, 136, 29, 27}, {144, 136, 3, 2}, {.stride = {2, 3}, .padding = {0, 2, 1, 3}}));
  all.push_back(layer(f32, {2, 40, 20, 20}, {48, 40, 3, 3}, {.padding = 1, .precision = Precision::tf32}));
  all.push_back(of("NCHW result", Conv2d{.padding = 1},
                   {channels_last(f32, {3, 32, 19, 21}), constant(channels_last(f32, {70, 32, 3, 3}))}, {},
                   dense(f32, {3, 70, 19, 21})));
  all.push_back(with_nans(layer(f16, {5, 3, 224, 200}, {72, 3, 7, 7}, {.stride = 2, .padding = 3}), 9001));
  all.push_back(with_nans(layer(bf16, {1, 64, 14, 15}, {64, 8, 3, 3}, {.stride = 2, .padding = 1, .groups = 8}), 997));
  all.push_back(layer(f16, {2, 64, 19, 15}, {64, 16, 3, 3}, {.padding = 1, .groups = 4}));
  all.push_back(layer(f16, {3, 96, 28, 27}, {96, 1, 7, 7}, {.padding = 3, .groups = 96}));
  all.push_back(layer(bf16, {2, 1, 30, 33}, {20, 1, 3, 3}, {.padding = 1}));
}

void add_quantised_layers(std::vector<Case>& all) {
  const auto bytes = [](DType dtype, const Dims& image, const Dims& filter, const Conv2d& op) {
    return of(formatted("filter {}", filter), op, {channels_last(dtype, image), constant(channels_last(i8, filter))});
  };
  all.push_back(requantised(bytes(u8, {6, 16, 56, 55}, {272, 16, 1, 1}, {}), u8, true, 0));
  all.push_back(requantised(bytes(i8, {3, 48, 29, 27}, {128, 48, 3, 3}, {.padding = 1}), i8, true));
  all.push_back(requantised(bytes(u8, {2, 208, 19, 27}, {80, 208, 3, 2}, {.stride = 2, .padding = 1}), u8, false, 0));
  all.push_back(
      requantised(of("bytes", Product{}, {dense(i8, {2100, 144}), constant(dense(i8, {144, 1152}))}), i8, false));
  all.push_back(
      followed_by(requantised(bytes(i8, {4, 3, 120, 200}, {72, 3, 7, 7}, {.stride = 2, .padding = 3}), u8, false, 0),
                  of("pool", lower::Pool2d{3, 2, 1}, {channels_last(u8, {4, 72, 60, 100})})));
}

Case attention(DType dtype, int64_t heads, int64_t m, int64_t n, int64_t size, int64_t value_size,
               const lower::DotProductAttention& op, std::optional<Operand> mask = std::nullopt) {
  std::vector operands{dense(dtype, {heads, m, size}), dense(dtype, {heads, n, size}),
                       dense(dtype, {heads, n, value_size})};
  if (mask) operands.push_back(*mask);
  return of("heads", op, operands, op.has_scale ? std::vector<Scalar>{1.5} : std::vector<Scalar>{});
}

void add_attentions(std::vector<Case>& all) {
  all.push_back(attention(f16, 12, 128, 128, 64, 64, {}, dense(f32, {128})));
  all.push_back(attention(bf16, 70, 197, 197, 32, 32, {.has_scale = true}));
  all.push_back(attention(f16, 2, 300, 300, 128, 128, {.is_causal = true}));
  all.push_back(attention(f16, 3, 1, 700, 80, 24, {.has_scale = true}, dense(boolean, {3, 1, 700})));
  all.push_back(with_nans(attention(bf16, 2, 45, 1, 20, 13, {}), 301));
  all.push_back(attention(f16, 1, 70, 90, 256, 256, {}, dense(f16, {70, 90})));
}

/// Enough rows that a thread takes several, with a count that neither 2 nor 4 divides.
void add_maps(std::vector<Case>& all) {
  const Operand channels = dense(f32, {200});
  const std::vector operands{channels_last(f16, {1, 200, 97, 99}), channels, channels, channels, channels};
  all.push_back(of("batch_norm", lower::BatchNorm{true, true}, operands, {1.5}));
}

void add_chains(std::vector<Case>& all) {
  const lower::Normalize norm{.has_weight = true};
  all.push_back(followed_by(with_epilogue(linear(f16, 128, 384, 1536), "relu", true),
                            of("norm", norm, {dense(f16, {128, 384}), dense(f16, {384})}, {1e-5})));
  all.push_back(followed_by(product(f32, 3, 5000, 260, false, false),
                            of("softmax", lower::Softmax{lower::AxisList::of("", {1})}, {dense(f32, {3, 5000})}),
                            true));
  all.push_back(followed_by(layer(f16, {4, 3, 224, 200}, {72, 3, 7, 7}, {.stride = 2, .padding = 3}),
                            of("pool", lower::Pool2d{3, 2, 1}, {channels_last(f16, {4, 72, 112, 100})})));
}

}  // namespace

std::vector<Case> tile_cases() {
  std::vector<Case> all;
  add_products(all);
  add_convolutions(all);
  add_quantised_layers(all);
  add_attentions(all);
  add_maps(all);
  add_chains(all);
  return all;
}

std::vector<Case> all_cases() {
  std::vector<Case> all = tile_cases();
  std::ranges::move(standard_cases(), std::back_inserter(all));
  return all;
}

}  // namespace baton::cuda
