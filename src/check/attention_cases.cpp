#include "check/attention_cases.hpp"

#include <limits>

#include "core/text.hpp"
#include "problem/lower/attention.hpp"

namespace baton::cases {
namespace {

using enum DType;
using lower::DotProductAttention;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// As a model has them: [batch, heads, length, size], split from one tensor that holds the queries, keys and values.
Operand heads(DType dtype, int64_t batch, int64_t count, int64_t length, int64_t size) {
  return strided(dtype, {batch, count, length, size}, {length * 3 * count * size, size, 3 * count * size, 1});
}

Case with_a_masked_row(DType dtype) {
  constexpr int64_t keys = 19;
  Case masked =
      of("a row that attends to nothing", DotProductAttention{},
         {dense(dtype, {5, 32}), dense(dtype, {keys, 32}), dense(dtype, {keys, 32}), dense(boolean, {5, keys})});
  masked.data = [](int input, int64_t position) {
    return input == 3 ? std::optional<double>{position / keys != 2 && position % 3 != 0 ? 1 : 0} : std::nullopt;
  };
  return masked;
}

/// The sum of these values overflows, and their mean does not.
Case with_huge_values(DType dtype, int64_t queries) {
  const Operand keys = dense(dtype, {400, 16});
  Case huge = of("values near the largest number", DotProductAttention{}, {dense(dtype, {queries, 16}), keys, keys});
  huge.data = [](int input, int64_t position) {
    return input == 2 ? std::optional{position % 7 == 0 ? 1e38 : 3e38} : std::nullopt;
  };
  return huge;
}

}  // namespace

Case with_window(Case base, int64_t behind, int64_t ahead, double fill) {
  Expr& score = std::get<Attention>(base.problem.kind).score;
  const int key_axis = base.problem.shape.size() - 1;
  const Expr distance = Expr::index(key_axis) - Expr::index(key_axis - 1);
  const Expr is_near = call(Op::logical_and, {call(Op::less_equal, {constant_like(distance, -behind), distance}),
                                              call(Op::less_equal, {distance, constant_like(distance, ahead)})});
  score = select(is_near, score, constant_like(score, fill));
  base.name += formatted(", keys from {} to {}, else {}", -behind, ahead, fill);
  return base;
}

Case with_mask(Case base, double fill, const std::function<bool(const Dims&)>& is_visible) {
  const int mask = static_cast<int>(base.problem.inputs.size()) - 1;
  base.data = [=, operand = base.problem.inputs[mask], others = base.data](int input, int64_t position) {
    if (input != mask) return others ? others(input, position) : std::nullopt;
    const bool is_flag = operand.dtype == boolean;
    return std::optional{is_visible(index_at(position, operand.shape)) ? (is_flag ? 1 : 0) : (is_flag ? 0 : fill)};
  };
  return base;
}

void add_attention_cases(std::vector<Case>& all) {
  for (const DType dtype : {f32, f16, bf16}) {
    const Operand split = heads(dtype, 2, 3, 70, 32);
    all.push_back(of("padding mask", DotProductAttention{}, {split, split, split, dense(f32, {2, 1, 1, 70})}));
  }
  for (const DType dtype : {f32, f16}) {
    const Operand shared = dense(dtype, {1, 131, 64});
    all.push_back(of("causal, shared keys", DotProductAttention{.has_scale = true, .is_causal = true},
                     {dense(dtype, {2, 133, 64}), shared, shared}, {-0.4}));
    all.push_back(with_a_masked_row(dtype));

    // The last rows are past the reach of every key.
    const Operand keys = dense(dtype, {270, 40});
    all.push_back(
        with_window(of("sliding", DotProductAttention{.has_scale = true}, {dense(dtype, {330, 40}), keys, keys}, {2.0}),
                    40, 3, minus_infinity));

    // The first rows have only the lowest number for a mask, and so average all the values, the later ones too.
    const Operand padded = dense(dtype, {270, 16});
    all.push_back(with_mask(of("causal and padded on the left, as a tensor", DotProductAttention{},
                               {padded, padded, padded, dense(f32, {270, 270})}),
                            std::numeric_limits<float>::lowest(),
                            [](const Dims& at) { return at[1] <= at[0] && at[1] >= 5; }));

    const Operand cache = dense(dtype, {2, 1, 400, 72});
    all.push_back(with_mask(of("one query for each of three grouped heads", DotProductAttention{.has_scale = true},
                               {dense(dtype, {2, 3, 1, 72}), cache, cache, dense(boolean, {2, 1, 1, 400})}, {1.5}),
                            minus_infinity, [](const Dims& at) { return at[3] < 70 + at[0] * 300; }));
  }
  for (const DType dtype : {f32, bf16})
    for (const int64_t queries : {1, 70}) all.push_back(with_huge_values(dtype, queries));
  all.push_back(with_nans(of("odd sizes, capped", DotProductAttention{.has_cap = true},
                             {unaligned(dense(f32, {7, 5})), dense(f32, {3, 5}), dense(f32, {3, 9})}, {0.5}),
                          20));
}

}  // namespace baton::cases
