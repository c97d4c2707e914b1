#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/chain.hpp"
#include "problem/lower/attention.hpp"
#include "problem/slots.hpp"

namespace baton::cases {
namespace {

using enum DType;

Case dense_layer(DType dtype, int64_t m, int64_t n, int64_t k, bool transpose_b = true) {
  const Case product = of("layer", lower::Product{.transpose_b = transpose_b, .has_bias = true},
                          {dense(dtype, {m, k}), constant(dense(dtype, transpose_b ? Dims{n, k} : Dims{k, n})),
                           constant(dense(dtype, {n}))});
  return with_epilogue(product, "relu", true);
}

Case normed(const Case& product, bool centres, bool keeps_link) {
  const Operand& rows = product.problem.outputs.front().operand;
  const Operand parameter = constant(dense(rows.dtype, {rows.shape.back()}));
  const lower::Normalize norm{.centres = centres, .has_weight = true, .has_bias = true};
  return followed_by(product, of("norm", norm, {rows, parameter, parameter}, {1e-5}), keeps_link);
}

template <class Op>
Case reduced(const Case& product, std::string_view label, const Op& op) {
  return followed_by(product, of(label, op, {product.problem.outputs.front().operand}));
}

Case pooled(DType dtype, const Dims& image, const Dims& filter, const lower::Conv2d& conv, const lower::Pool2d& pool) {
  const std::vector operands{dense(dtype, image), constant(dense(dtype, filter)), constant(dense(dtype, {filter[0]}))};
  const Dims shape = lower_fixed(conv, operands).result.shape;
  return followed_by(of("stem", conv, operands),
                     with_epilogue(of("pool", pool, {channels_last(dtype, shape)}), "abs", false));
}

Case norm_of(DType dtype, const Dims& shape) {
  return of("norm", lower::Normalize{.centres = false, .has_weight = true},
            {dense(dtype, shape), constant(dense(dtype, {shape[1]}))}, {1e-5});
}

/// The product of two bands of columns.
Case gating(DType dtype, const Dims& shape) {
  const Operand band = strided(dtype, shape, {2 * shape[1], 1});
  return of("gate", lower::Elementwise{&function_named("multiply")}, {band, band});
}

/// Two groups of three heads. The queries are computed in halves of `size / 2`, in the order [length, heads].
Case with_rotated_queries(DType dtype, int64_t length, int64_t keys, int64_t size) {
  const Dims halves{length, 6, 2, size / 2};
  const Case rotation = of("queries", lower::Elementwise{&function_named("multiply")},
                           {dense(dtype, halves), strided(dtype, halves, {size / 2, 0, 0, 1})});
  const Operand queries = strided(dtype, {2, 3, length, size}, {3 * size, size, 6 * size, 1});
  const Operand cache = dense(dtype, {2, 1, keys, size});
  return followed_by(rotation,
                     of("attention", lower::DotProductAttention{.has_scale = true}, {queries, cache, cache}, {0.25}));
}

}  // namespace

Case followed_by(const Case& leader, const Case& follower, bool keeps_link) {
  const auto first_scalar = static_cast<int>(leader.scalars.size());
  Case both{.problem = chained(leader.problem, follower.problem, 0, first_scalar, keeps_link).value(),
            .scalars = leader.scalars};
  both.scalars.insert(both.scalars.end(), follower.scalars.begin(), follower.scalars.end());
  compact_inputs(both.problem);
  both.name = formatted("{}, then {}{}", leader.name, follower.name, keeps_link ? ", and the link" : "");
  return both;
}

void add_chain_cases(std::vector<Case>& all) {
  const lower::AxisList last = lower::AxisList::of("reduction", {1});
  all.push_back(normed(dense_layer(f16, 70, 384, 128, false), true, false));
  all.push_back(normed(dense_layer(bf16, 9, 101, 136), false, true));
  all.push_back(with_nans(reduced(dense_layer(f16, 33, 24, 128), "softmax", lower::Softmax{last}), 701));
  all.push_back(reduced(dense_layer(f16, 21, 200, 192), "max", lower::ReduceAxes{lower::Statistic::max, last}));
  all.push_back(dense_layer(bf16, 7, 50, 1064));
  all.push_back(followed_by(norm_of(f16, {1, 4400}), dense_layer(f16, 1, 40, 4400), true));
  all.push_back(followed_by(gating(f16, {3, 512}), dense_layer(f16, 3, 150, 512)));
  all.push_back(with_rotated_queries(f16, 1, 300, 64));
  all.push_back(with_rotated_queries(bf16, 19, 40, 24));
  all.push_back(with_rotated_queries(f32, 1, 50, 16));
  all.push_back(with_rotated_queries(f32, 11, 20, 12));
  all.push_back(pooled(f16, {2, 3, 45, 70}, {24, 3, 7, 7}, {.stride = 2, .padding = 3}, {3, 2, 1}));
  all.push_back(with_nans(
      pooled(bf16, {1, 1, 21, 35}, {5, 1, 3, 3}, {}, {.size = {2, 3}, .stride = {2, 3}, .ceil_mode = true}), 307));
}

}  // namespace baton::cases
