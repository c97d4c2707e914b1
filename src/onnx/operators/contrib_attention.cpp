// The attention operators that ONNX Runtime's transformer optimiser writes.
//
// Their padding masks don't hide a key outright: they add `mask_filter_value` to its score. So a query whose keys are
// all masked attends to all of them, where the standard Attention gives zeros.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/attention.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/operators/quantisation.hpp"
#include "problem/lower/attention.hpp"
#include "problem/lower/product.hpp"

namespace baton::onnx {
namespace {

/// Each is [batch, heads, length, head size].
struct Heads {
  Value query;
  Value key;
  Value value;
};

Value split_into_heads(const Call& call, const Value& x) { return split_heads(call, x, call.integer("num_heads")); }

/// Whether each key is attended to, in a shape that broadcasts to the scores. The mask has a flag for each key, or for
/// each query and key. Or it is a vector: the end of each row's valid keys, and then perhaps their starts.
Value unmasked_keys(const Call& call, const Value& mask, SymInt batch, SymInt key_count) {
  if (!is_integer(mask.dtype)) fail<InvalidType>("the mask is {}, but must be of integers", mask.dtype);
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Value flags = call.unsqueeze(call.map("greater", {mask, SymScalar{0}}), 1);
    return mask.rank() == 2 ? call.unsqueeze(flags, 1) : flags;
  }
  if (mask.rank() != 1 || (mask.shape[0] != batch && mask.shape[0] != 2 * batch))
    fail<Unsupported>("a mask of {} for a batch of {}", mask.shape, batch);
  const auto bounds = [&](SymInt first) {
    return call.reshape(call.slice(mask, 0, first, first + batch), {batch, 1, 1, 1});
  };
  const Value keys = call.count_to(key_count);
  const Value is_before_end = call.map("less", {keys, bounds(0)});
  if (mask.shape[0] == batch) return is_before_end;
  return call.map("logical_and", {is_before_end, call.map("less_equal", {bounds(batch), keys})});
}

/// Returns [batch, length, heads * value size]. The mask and the bias need not be present. If the node is
/// unidirectional, the queries belong to the last of the keys.
Value attend(const Call& call, const Heads& heads, const Value& mask, const Value& bias) {
  const SymDims& shape = heads.query.shape;
  const SymInt key_count = heads.key.shape[2];
  Values operands{heads.query, heads.key, heads.value};
  if (mask.is_present()) {
    operands.push_back(call.map("where", {unmasked_keys(call, mask, shape[0], key_count), SymScalar{0.0},
                                          SymScalar{call.real("mask_filter_value", -10000)}}));
  }
  if (bias.is_present()) operands.push_back(bias);
  if (call.flag("unidirectional")) {
    const Value positions =
        call.map("add", {call.unsqueeze(call.count_to(shape[2]), 1), SymScalar{key_count - shape[2]}});
    operands.push_back(call.map("less_equal", {call.count_to(key_count), positions}));
  }
  const SymScalar scale = call.real("scale", 0) != 0 ? call.real("scale", 0) : lower::default_attention_scale(shape[3]);
  return merged_heads(call, call.apply("attention", lower::DotProductAttention{.has_scale = true}, operands, {scale}));
}

/// Self-attention on `projected`, whose last axis holds the queries, the keys and the values. The past, and the second
/// output, stack the keys and the values along a first axis.
Values attend_to_projection(const Call& call, const Value& projected, const Value& mask, const Value& past,
                            const Value& bias) {
  const SymInt width = projected.shape.back();
  SymDims sizes = SymDims::filled(3, width / 3);
  if (const auto given = call.integers("qkv_hidden_sizes")) sizes = Dims{*given};
  if (sizes.size() != 3 || std::ranges::min(sizes) < 1 || sizes[0] + sizes[1] + sizes[2] != width)
    fail("the weights have {} columns, which don't split into queries, keys and values of {}", width, sizes);
  const auto part = [&](SymInt start, SymInt size) {
    return split_into_heads(call, call.slice(projected, -1, start, start + size));
  };
  Heads heads{part(0, sizes[0]), part(sizes[0], sizes[1]), part(sizes[0] + sizes[1], sizes[2])};
  if (past.is_present()) {
    if (past.rank() != 5 || past.shape[0] != 2)
      fail("past is {}, but must be [2, batch, heads, length, size]", past.shape);
    heads.key = call.concat({call.select(past, 0, 0), heads.key}, 2);
    heads.value = call.concat({call.select(past, 0, 1), heads.value}, 2);
  }
  Values outputs{attend(call, heads, mask, bias)};
  if (call.has_output(1)) outputs.push_back(call.stack({heads.key, heads.value}, 0));
  return outputs;
}

Values packed_attention(const Call& call) {
  Values operands{call.input(0), call.input(1)};
  if (call.has_input(2)) operands.push_back(call.input(2));
  if (operands[0].rank() != 3 || operands[1].rank() != 2)
    fail("the input is {} and the weights are {}", operands[0].shape, operands[1].shape);
  const Value projected = call.apply("matmul", lower::Product{.has_bias = call.has_input(2)}, operands);
  return attend_to_projection(call, projected, call.optional_input(3), call.optional_input(4), call.optional_input(5));
}

/// Only the projection is quantised.
Values quantised_attention(const Call& call) {
  if (call.input(0).rank() != 3 || call.input(1).rank() != 2)
    fail("the input is {} and the weights are {}", call.input(0).shape, call.input(1).shape);
  const Value sums =
      integer_product(call, {call.input(0), call.optional_input(6)}, {call.input(1), call.optional_input(7)});
  const Value scale = call.map("multiply", {call.widen(call.reshape(call.input(3), {})), call.widen(call.input(4))});
  const Value scaled = call.map("multiply", {call.cast(sums, DType::f32), scale});
  const Value projected = call.cast(call.map("add", {scaled, call.input(2)}), call.input(2).dtype);
  return attend_to_projection(call, projected, call.optional_input(5), call.optional_input(8), {});
}

/// Keys and values with four axes come from a cross-attention cache. They are split into heads and biased already.
Values multi_head_attention(const Call& call) {
  if (call.input(0).rank() != 3 || !call.has_input(2)) fail<Unsupported>("packed queries, keys or values");
  if (call.has_input(8) || call.has_input(9)) fail<Unsupported>("past_sequence_length and cache_indirection");
  const SymInt width = call.input(0).shape[2];
  const auto part = [&](int index) {
    const Value& x = call.input(index);
    if (x.rank() == 4) return x;
    if (x.rank() != 3 || !call.has_input(3)) return split_into_heads(call, x);
    const Value bias = call.slice(call.input(3), 0, width * index, (width * index) + x.shape[2]);
    return split_into_heads(call, call.map("add", {x, call.reshape(bias, {x.shape[2]})}));
  };
  Heads heads{part(0), part(1), part(2)};
  if (call.flag("unidirectional") && heads.key.shape[2] != heads.query.shape[2])
    fail<Unsupported>("unidirectional attention of {} queries to {} new keys", heads.query.shape[2],
                      heads.key.shape[2]);
  if (call.has_input(6) || call.has_input(7)) {
    heads.key = call.concat({call.input(6), heads.key}, 2);
    heads.value = call.concat({call.input(7), heads.value}, 2);
  }
  return {attend(call, heads, call.optional_input(4), call.optional_input(5)), heads.key, heads.value};
}

constexpr auto contrib_attention_table = std::to_array<Operator>({
    {"com.microsoft.Attention",
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 qkv_hidden_sizes rotary_embedding_dim scale "
     "unidirectional",
     packed_attention},
    {"com.microsoft.MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", multi_head_attention},
    {"com.microsoft.QAttention",
     "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional", quantised_attention},
});

}  // namespace

std::span<const Operator> contrib_attention_operators() { return contrib_attention_table; }

}  // namespace baton::onnx
