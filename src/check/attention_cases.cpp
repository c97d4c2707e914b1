#include "check/cases.hpp"
#include "problem/lower/attention.hpp"

namespace baton::cases {
namespace {

using enum DType;
using lower::Attend;

/// As a model has them: [batch, heads, length, size], split from one tensor that holds the queries, keys and values.
Operand heads(DType dtype, int64_t batch, int64_t count, int64_t length, int64_t size) {
  return strided(dtype, {batch, count, length, size}, {length * 3 * count * size, size, 3 * count * size, 1});
}

Case with_a_masked_row(DType dtype) {
  constexpr int64_t keys = 19;
  Case masked =
      of("a row that attends to nothing", Attend{},
         {dense(dtype, {5, 32}), dense(dtype, {keys, 32}), dense(dtype, {keys, 32}), dense(boolean, {5, keys})});
  masked.data = [](int input, int64_t position) {
    return input == 3 ? std::optional<double>{position / keys != 2 && position % 3 != 0 ? 1 : 0} : std::nullopt;
  };
  return masked;
}

}  // namespace

void add_attention_cases(std::vector<Case>& all) {
  for (const DType dtype : {f32, f16, bf16}) {
    const Operand split = heads(dtype, 2, 3, 70, 32);
    all.push_back(of("padding mask", Attend{}, {split, split, split, dense(f32, {2, 1, 1, 70})}));
  }
  for (const DType dtype : {f32, f16}) {
    const Operand shared = dense(dtype, {1, 131, 64});
    all.push_back(of("causal, shared keys", Attend{.has_scale = true, .is_causal = true},
                     {dense(dtype, {2, 133, 64}), shared, shared}, {-0.4}));
    all.push_back(with_a_masked_row(dtype));
  }
  all.push_back(with_nans(of("odd sizes, capped", Attend{.has_cap = true},
                             {unaligned(dense(f32, {7, 5})), dense(f32, {3, 5}), dense(f32, {3, 9})}, {0.5}),
                          20));
}

}  // namespace baton::cases
