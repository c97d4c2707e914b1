// ONNX's Attention, with its grouped heads, caches and windows, and RotaryEmbedding.
#include "onnx/operators/attention.hpp"

#include <cmath>
#include <limits>

#include "compose/compositions.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/subgraphs.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/lower/attention.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/product.hpp"

namespace baton::onnx {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Input `index` as [batch, heads, length, head size], appended to the cache in input `past` if there is one. `count`
/// names the attribute that gives the number of heads.
Value heads_of(const Call& call, std::size_t index, std::string_view count,
               std::optional<std::size_t> past = std::nullopt) {
  Value value = call.input(index);
  if (value.rank() != 3 && value.rank() != 4) fail("input {} is {}, but needs 3 or 4 axes", index, value.shape);
  if (value.rank() == 3) value = split_heads(call, value, call.integer(count));
  return past && call.has_input(*past) ? call.apply("concat", lower::Concat{2}, {call.input(*past), value}) : value;
}

/// The masks for `m` queries and `n` keys. Each broadcasts to the scores, which are [batch, heads, m, n].
Values masks_of(const Call& call, SymInt m, SymInt n) {
  Values masks;
  if (call.has_input(3)) {
    const Value& given = call.input(3);
    const bool is_flags = given.dtype == DType::boolean;
    Value& mask = masks.emplace_back(is_integer(given.dtype) ? call.cast(given, DType::f32) : given);
    if (mask.rank() > 0 && (call.opset() > 23 || !is_one(mask.shape.back())) && mask.shape.back() < n &&
        (call.opset() > 23 || mask.shape.back() != 1)) {
      lower::Pad op;
      op.after[mask.rank() - 1] = n - mask.shape.back();
      mask = call.apply("pad", op, {mask, call.number(is_flags ? 0 : minus_infinity, mask.dtype)});
    }
  }
  // Causal and window masks compare each key's position with the query's position in the same sequence.
  const Value keys = call.count_to(n);
  Value queries = call.reshape(call.count_to(m), {m, 1});
  if (call.has_input(4)) queries = call.map("add", {queries, SymScalar{call.input(4).shape[2]}});
  if (call.has_input(6)) {
    const Value lengths = call.reshape(call.input(6), {-1, 1, 1, 1});
    masks.push_back(call.map("less", {keys, lengths}));
    queries = call.map("add", {queries, call.map("subtract", {lengths, SymScalar{m}})});
  }
  const int64_t behind = call.integer("left_window_size", -1);
  const int64_t ahead = call.integer("is_causal", 0) != 0 ? 0 : call.integer("right_window_size", -1);
  if (behind >= 0) masks.push_back(call.map("less_equal", {call.map("subtract", {queries, SymScalar{behind}}), keys}));
  if (ahead >= 0) masks.push_back(call.map("less_equal", {call.map("subtract", {keys, SymScalar{ahead}}), queries}));
  return masks;
}

/// The fourth output: the scores at the stage that the node names. `operands` are those of
/// `lower::DotProductAttention`.
Value scores_of(const Call& call, const Values& operands, const SymScalar& scale, double cap) {
  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  const lower::Product product{
      .transpose_b = true, .has_alpha = true, .has_out_dtype = true, .out_dtype = compute_type(operands[0].dtype)};
  Value scores = call.apply("matmul", product, {operands[0], operands[1]}, {scale});
  if (stage >= 1 && cap > 0)
    scores = call.map("multiply", {call.map("tanh", {call.map("divide", {scores, SymScalar{cap}})}), SymScalar{cap}});
  if (stage < 2) return scores;
  for (const Value& mask : std::span{operands}.subspan(3))
    scores = mask.dtype == DType::boolean ? call.map("where", {mask, scores, SymScalar{minus_infinity}})
                                          : call.map("add", {scores, mask});
  if (stage == 2 || scores.shape.back() == 0) return scores;
  const Value is_masked =
      call.map("equal", {call.reduce(lower::Statistic::max, scores, Dims{-1}, true), SymScalar{minus_infinity}});
  return call.map("where", {is_masked, SymScalar{0},
                            call.apply("softmax", lower::Softmax{lower::AxisList::of("softmax", {-1})}, {scores})});
}

Values attention(const Call& call) {
  const Value query = heads_of(call, 0, "q_num_heads");
  const Value key = heads_of(call, 1, "kv_num_heads", 4);
  const Value value = heads_of(call, 2, "kv_num_heads", 5);
  const auto [batch, heads, m, n] = std::tuple{query.shape[0], query.shape[1], query.shape[2], key.shape[2]};
  const DType precision =
      call.has("softmax_precision") ? dtype_from_code(call.integer("softmax_precision")) : query.dtype;
  const Values operands =
      in_groups(call, precision == DType::f64 ? call.cast(query, precision) : query, key, value, masks_of(call, m, n));
  const SymScalar scale = call.has("scale") ? call.real("scale", 1) : lower::default_attention_scale(query.shape[3]);
  const double cap = call.real("softcap", 0);
  Value result = call.cast(attend_in_groups(call, operands, scale, cap), query.dtype);
  if (call.input(0).rank() == 3) result = merged_heads(call, result);
  if (!call.has_output(3)) return {result, key, value};
  return {result, key, value,
          call.reshape(call.cast(scores_of(call, operands, scale, cap), query.dtype), {batch, heads, m, n})};
}

Values rotary_embedding(const Call& call) {
  const Value x = heads_of(call, 0, "num_heads");
  const SymInt rotated =
      call.integer("rotary_embedding_dim", 0) == 0 ? x.shape[3] : call.integer("rotary_embedding_dim");
  const auto table = [&](std::size_t index) {
    const Value rows = call.has_input(3) ? call.gather(call.input(index), call.input(3), 0) : call.input(index);
    if (rows.rank() != 3 || rows.shape[2] * 2 != rotated)
      fail("input {} gives {}, but [batch, length, {}] is needed", index, rows.shape, rotated / 2);
    return rows;
  };
  const Value result = rotated_heads(call, x, table(1), table(2), call.flag("interleaved"));
  return {call.input(0).rank() == 4 ? result : merged_heads(call, result)};
}

/// Its subgraphs change the whole tensor of scores, and of probabilities, so both are stored.
Items flex_attention(const FlowCall& call) {
  const auto [query, key, value] = std::tuple{call.input(0), call.input(1), call.input(2)};
  require_floating("flex_attention", query.dtype);
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4 || key.shape[1] < 1 ||
      query.shape[1] % key.shape[1] != 0)
    fail("the query {}, key {} and value {} need four axes, and heads in groups", query.shape, key.shape, value.shape);
  // The rows of a group's heads share a key and a value, so they go into one product.
  const auto grouped_product = [&](const Value& rows, const Value& shared, bool transposes) {
    const SymInt group_rows = query.shape[1] / key.shape[1] * query.shape[2];
    const Value product = call.apply(
        "matmul", lower::Product{.transpose_b = transposes},
        {call.reshape(rows, {query.shape[0], key.shape[1], group_rows, rows.shape[3]}), call.cast(shared, rows.dtype)});
    return call.reshape(product, {query.shape[0], query.shape[1], query.shape[2], product.shape[3]});
  };
  const auto modified = [&](std::string_view attribute, const Value& given) {
    if (!call.has(attribute)) return given;
    const Items results = call.run(body_of(call, attribute), {given});
    if (results.size() != 1 || tensor_in(results[0], attribute).shape != given.shape)
      fail("{} must give one tensor of {}", attribute, given.shape);
    return std::get<Value>(results[0]);
  };
  const double scale = call.has("scale") ? call.real("scale", 1) : 1 / std::sqrt(query.shape[3].pinned());
  const Value scores = call.map("multiply", {grouped_product(call.widen(query), key, true), SymScalar{scale}});
  const Value probabilities =
      call.apply("softmax", lower::Softmax{lower::AxisList::of("softmax", Dims{3})},
                 {modified("score_mod", call.cast(scores, call.dtype("softmax_precision", scores.dtype)))});
  return {call.cast(grouped_product(modified("prob_mod", probabilities), value, false), query.dtype)};
}

constexpr auto attention_table = std::to_array<Operator>({
    {"Attention",
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
     "softmax_precision",
     attention},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary_embedding},
    {"ai.onnx.preview.FlexAttention", "prob_mod scale score_mod softmax_precision", nullptr, flex_attention},
});

}  // namespace

Value split_heads(const Call& call, const Value& x, SymInt heads) {
  if (x.rank() != 3 || heads < 1 || x.shape[2] % heads != 0) fail("{} can't be split into {} heads", x.shape, heads);
  return call.permute(call.reshape(x, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}), {0, 2, 1, 3});
}

Value merged_heads(const Call& call, const Value& x) {
  return call.reshape(call.permute(x, {0, 2, 1, 3}), {x.shape[0], x.shape[2], x.shape[1] * x.shape[3]});
}

Values in_groups(const Call& call, const Value& query, const Value& key, const Value& value, const Values& masks) {
  Values operands{query, key, value};
  operands.insert(operands.end(), masks.begin(), masks.end());
  return compose::in_groups(call, std::move(operands));
}

Value attend_in_groups(const Call& call, const Values& operands, const SymScalar& scale, double cap) {
  const SymDims& query = operands[0].shape;
  const SymDims shape{query[0], query[1] * query[2], query[3], operands[2].shape[4]};
  // A query without keys gives zeros, like one whose keys are all masked.
  if (operands[1].shape[3] == 0) return call.broadcast(call.number(0, operands[0].dtype), shape);
  const std::vector<SymScalar> scalars = cap > 0 ? std::vector<SymScalar>{scale, cap} : std::vector<SymScalar>{scale};
  const lower::DotProductAttention op{.has_scale = true, .has_cap = cap > 0};
  return call.reshape(call.apply("attention", op, operands, scalars), shape);
}

/// The pairs get an axis of size 2, so that the rotation is `x * cos + flip(x) * (-sin, sin)`.
Value rotated_heads(const Call& call, const Value& x, const Value& cos, const Value& sin, bool is_interleaved) {
  const SymInt size = x.shape[3];
  const SymInt rotated = cos.shape.back() * 2;
  if (rotated > size) fail("it can't rotate {} of a head's {} channels", rotated, size);
  require_floating("rotary_embedding", x.dtype);
  const int pair_axis = is_interleaved ? 4 : 3;
  SymDims shape{x.shape[0], x.shape[1], x.shape[2], rotated / 2};
  shape.insert(pair_axis, 2);

  const auto per_pair = [&](const Value& table) {
    return call.broadcast(call.unsqueeze(call.unsqueeze(table, 1), pair_axis), shape);
  };
  const Value pairs = call.reshape(call.slice(x, 3, 0, rotated), shape);
  const Value partners = call.builder().view(pairs, views::slice(pair_axis, std::nullopt, std::nullopt, -1));
  const Value signs = call.reshape(call.builder().constant(snapshot_of({2}, DType::f32, std::array{-1.0, 1.0})),
                                   pair_axis == 3 ? SymDims{2, 1} : SymDims{2});
  Value result = call.formula("rotary_embedding", {pairs, per_pair(cos), partners, per_pair(sin), signs}, x.dtype,
                              [](Exprs v) { return (v[0] * v[1]) + (v[2] * (v[3] * v[4])); });
  result = call.reshape(result, {x.shape[0], x.shape[1], x.shape[2], rotated});
  return rotated == size ? result : call.concat({result, call.slice(x, 3, rotated, size)}, 3);
}

std::span<const Operator> attention_operators() { return attention_table; }

}  // namespace baton::onnx
