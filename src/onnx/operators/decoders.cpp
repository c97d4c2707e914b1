// The operators that write a decoder's KV cache: ONNX's TensorScatter, and ONNX Runtime's GroupQueryAttention with its
// RotaryEmbedding.
//
// In GroupQueryAttention each row of the batch has a length of its own, which is data, and its new keys go behind that
// length. Nearly always all rows fill the cache, and then this is a concatenation, whose append fuses with the
// rotation. So a run with a state speculates on that, and the general form, a CacheUpdate, serves all other runs.
//
// With `sliding_window_cache`, a cache that holds a window and is full keeps its size, and drops its oldest positions.
// A run that speculates lets it grow instead, which gives the same attention without moving the cache.
#include "core/text.hpp"
#include "onnx/operators/attention.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/attention.hpp"
#include "problem/lower/cache_update.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/reduction.hpp"

namespace baton::onnx {
namespace {

using lower::CacheUpdate;

void check_fits_cache(const Value& cache, const Value& update, int axis) {
  SymDims rest = update.shape;
  if (update.rank() == cache.rank()) rest[axis] = cache.shape[axis];
  if (rest != cache.shape) fail("the cache is {}, but the new part is {}", cache.shape, update.shape);
  if (cache.dtype != update.dtype)
    fail<InvalidType>("the cache is {}, but the new part is {}", cache.dtype, update.dtype);
}

Value row_numbers(const Call& call, const Value& numbers, SymInt batch) {
  if (!is_integer(numbers.dtype) || element_count(numbers.shape) != batch)
    fail("there must be one integer for each of {} rows, but there are {} of {}", batch, numbers.shape, numbers.dtype);
  return call.reshape(numbers, {batch});
}

/// Has each run check that `positions` are in [0, extent). A negative one is as wrong as a large one, so it is checked
/// as one.
void check_positions(const Call& call, std::string_view op, const Value& positions, SymInt extent) {
  const Value is_negative = call.map("less", {positions, SymScalar{0}});
  call.builder().check_indices(op, call.map("where", {is_negative, SymScalar{extent}, positions}), extent);
}

Values tensor_scatter(const Call& call) {
  const Value& cache = call.input(0);
  const Value& update = call.input(1);
  const int axis = checked_axis("tensor_scatter", call.integer("axis", -2), cache.shape);
  if (axis == 0) fail("axis is 0, which is the batch");
  check_fits_cache(cache, update, axis);
  const SymInt room = cache.shape[axis] - update.shape[axis];
  if (room < 0) fail("the cache is {}, so it can't take {}", cache.shape, update.shape);
  const bool is_circular = call.choice("mode", {"linear", "circular"}) == 1;
  const SymInt batch = cache.shape[0];
  const Value starts =
      call.has_input(2) ? row_numbers(call, call.input(2), batch) : call.broadcast(call.number(0, DType::i64), {batch});
  if (!is_circular) check_positions(call, "tensor_scatter", starts, room + 1);
  return {call.apply(CacheUpdate::name, CacheUpdate{axis, cache.shape[axis], is_circular}, {cache, update, starts})};
}

/// The rows of a rotary table for `length` consecutive positions from `start` on, as [1, length, pairs].
Value table_rows(const Call& call, const Value& table, SymInt start, SymInt length) {
  if (table.rank() != 2 || start + length > table.shape[0])
    fail("the positions reach {}, but the rotary table is {}", start + length, table.shape);
  return call.unsqueeze(call.slice(table, 0, start, start + length), 0);
}

/// The positions are one for each token, or else the first of a run that all rows share.
Values contrib_rotary_embedding(const Call& call) {
  const Value& input = call.input(0);
  const Value& cos = call.input(2);
  if ((input.rank() != 3 && input.rank() != 4) || cos.rank() != 2 || cos.shape != call.input(3).shape ||
      cos.shape[1] == 0)
    fail("the input is {}, and the tables are {} and {}", input.shape, cos.shape, call.input(3).shape);
  const SymInt rotated =
      call.integer("rotary_embedding_dim", 0) > 0 ? call.integer("rotary_embedding_dim") : 2 * cos.shape[1];
  if (rotated % 2 != 0 || rotated > 2 * cos.shape[1])
    fail("it can't rotate {} channels by a table of {}", rotated, cos.shape);
  const SymInt heads =
      call.integer("num_heads", 0) > 0 ? call.integer("num_heads") : input.shape.back() / (2 * cos.shape[1]);
  const Value x = input.rank() == 4 ? input : split_heads(call, input, heads);
  Value positions = call.input(1);
  if (positions.rank() < 2)
    positions = call.unsqueeze(call.map("add", {call.count_to(x.shape[2]), call.reshape(positions, {1})}), 0);
  const auto rows = [&](std::size_t index) {
    return call.gather(call.slice(call.input(index), 1, 0, rotated / 2), positions, 0);
  };
  const Value result = rotated_heads(call, x, rows(2), rows(3), call.flag("interleaved"));
  return {input.rank() == 4 ? result : merged_heads(call, result)};
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const Call& call);
  Values import();

 private:
  enum Input : std::size_t {
    past_key = 3,
    past_value,
    last_positions,
    total_length,
    cos,
    sin,
    position_ids,
    bias,
    query_gain = 14,
    key_gain
  };

  bool evicts() const;
  Value evicted_at(const Value& totals) const;
  Value normalised(const Value& heads, Input gain) const;
  Value rotated(const Value& heads) const;
  Value updated_cache(Input past, const Value& update) const;
  Value after_eviction(const Value& cache) const;
  Values masks() const;

  const Call& call_;
  Value query_, key_, value_;
  SymInt length_, total_;
  Value starts_;     ///< Each row's first new position. Absent if that is `total_ - length_` for all.
  Value positions_;  ///< Of the new tokens, as [batch or 1, length].

  /// How many positions each row of a windowed cache has dropped before this step, and drops in it. Otherwise absent.
  Value evicted_, evicting_;
  SymInt key_count_;  ///< The positions of the cache that the attention sees, with the new ones.
};

GroupQueryAttention::GroupQueryAttention(const Call& call) : call_(call) {
  for (std::size_t index = bias + 1; index < call.node().inputs.size(); ++index) {
    if (call.has_input(index) && index != query_gain && index != key_gain)
      fail<Unsupported>("input {}, {}", index, in_quotes(call.node().inputs[index]));
  }
  const int64_t heads = call.integer("num_heads");
  const int64_t groups = call.integer("kv_num_heads");
  if (heads < 1 || groups < 1 || heads > limits::elements || groups > heads)
    fail("{} heads can't share {} of keys", heads, groups);
  if (call.has_input(1)) {
    query_ = split_heads(call, call.input(0), heads);
    key_ = split_heads(call, call.input(1), groups);
    value_ = split_heads(call, call.input(2), groups);
  } else {
    const Value packed = split_heads(call, call.input(0), heads + (2 * groups));
    query_ = call.slice(packed, 1, 0, heads);
    key_ = call.slice(packed, 1, heads, heads + groups);
    value_ = call.slice(packed, 1, heads + groups, heads + (2 * groups));
  }
  length_ = query_.shape[2];
  const std::vector<SymInt> total = call.known_sizes(total_length);
  if (total.size() != 1 || total.front() < length_)
    fail("total_sequence_length must be one number, of at least {}", length_);
  key_count_ = total_ = total.front();

  const Value last = row_numbers(call, call.input(last_positions), query_.shape[0]);
  positions_ = call.unsqueeze(call.count_to(length_), 0);
  // A first prompt starts each row at 0, and its padding comes after its tokens.
  if (total_ == length_ && !evicts()) {
    if (total_ > 0) call.builder().check_indices("attention", last, total_);
    return;
  }
  const bool has_past = call.has_input(past_key) && call.input(past_key).rank() == 4;
  if (!has_past || (call.input(past_key).shape[2] < total_ - length_ && !evicts()))
    fail("total_sequence_length is {} with {} new tokens, so the past must hold the other {}", total_, length_,
         total_ - length_);
  if (call.input(past_key).shape[2] + length_ == total_ && call.builder().assume_equal(last, total_ - 1)) {
    positions_ = call.map("add", {positions_, SymScalar{total_ - length_}});
    return;
  }
  check_positions(call, "attention", last, total_);
  starts_ =
      call.map("maximum", {call.map("subtract", {call.cast(last, DType::i64), SymScalar{length_ - 1}}), SymScalar{0}});
  positions_ = call.map("add", {positions_, call.unsqueeze(starts_, 1)});
  if (!evicts()) return;
  if (call.has_input(bias)) fail<Unsupported>("an attention bias beside a cache that drops positions");
  evicted_ = evicted_at(starts_);
  evicting_ =
      call.map("subtract", {evicted_at(call.map("add", {call.cast(last, DType::i64), SymScalar{1}})), evicted_});
  key_count_ = call.input(past_key).shape[2] + length_;
}

bool GroupQueryAttention::evicts() const {
  if (!call_.flag("sliding_window_cache") || !call_.has_input(past_key)) return false;
  const int64_t window = call_.integer("local_window_size", -1);
  if (window < 1) fail("sliding_window_cache needs a local_window_size, but that is {}", window);
  const SymDims& past = call_.input(past_key).shape;
  return past.size() == 4 && past[2] >= window && past[2] < total_;
}

/// A full cache drops all but the last `window - 1` positions at once. So what it has dropped follows from the total.
Value GroupQueryAttention::evicted_at(const Value& totals) const {
  const SymInt window = call_.integer("local_window_size");
  const SymScalar at_once{call_.input(past_key).shape[2] - window + 1};
  const Value beyond = call_.map("maximum", {call_.map("subtract", {totals, SymScalar{window}}), SymScalar{0}});
  return call_.map("subtract", {beyond, call_.map("remainder", {beyond, at_once})});
}

Value GroupQueryAttention::normalised(const Value& heads, Input gain) const {
  const lower::Normalize op{.centres = false, .has_weight = true};
  return call_.apply("rms_norm", op, {heads, call_.input(gain)}, {call_.real("qk_norm_epsilon", 1e-6)});
}

Value GroupQueryAttention::rotated(const Value& heads) const {
  const auto rows = [&](Input index) {
    const Value& table = call_.input(index);
    if (call_.has_input(position_ids)) return call_.gather(table, call_.input(position_ids), 0);
    const Value shared = table_rows(call_, table, total_ - length_, length_);
    if (!starts_.is_present()) return shared;
    // The positions are below the total length, which the table has been found to cover.
    const auto unchecked_gather = [](SymOperands operands) {
      SymLowered lowered = lower::Gather{0}.lower(operands);
      lowered.index_checks.clear();
      return lowered;
    };
    return call_.builder().apply("gather", unchecked_gather, Values{table, positions_});
  };
  return rotated_heads(call_, heads, rows(cos), rows(sin), call_.flag("rotary_interleaved"));
}

/// A past that is longer than it need be is a buffer of the greatest length, and keeps that.
Value GroupQueryAttention::updated_cache(Input past, const Value& update) const {
  // Some files leave even the head size free, so an empty past may have any shape.
  if (!call_.has_input(past) || element_count(call_.input(past).shape) == 0) return update;
  const Value& cache = call_.input(past);
  check_fits_cache(cache, update, 2);
  if (evicted_.is_present()) {
    const Value starts = call_.map("subtract", {starts_, evicted_});
    return call_.apply(CacheUpdate::name, CacheUpdate{2, key_count_}, {cache, update, starts});
  }
  if (!starts_.is_present() && total_ != length_) return call_.concat({cache, update}, 2);
  const Value starts = starts_.is_present() ? starts_ : call_.broadcast(call_.number(0, DType::i64), {update.shape[0]});
  return call_.apply(CacheUpdate::name, CacheUpdate{2, std::max(total_, cache.shape[2])}, {cache, update, starts});
}

/// A cache that has been updated, with what it keeps moved to the front.
Value GroupQueryAttention::after_eviction(const Value& cache) const {
  if (!evicted_.is_present()) return cache;
  const Value past = call_.slice(cache, 2, length_, key_count_);
  const Value starts = call_.map("negative", {evicting_});
  return call_.apply("evict", CacheUpdate{2, past.shape[2]}, {past, cache, starts});
}

Values GroupQueryAttention::masks() const {
  const Value keys = call_.count_to(key_count_);
  const Value in_cache =
      evicted_.is_present() ? call_.map("subtract", {positions_, call_.unsqueeze(evicted_, 1)}) : positions_;
  const Value queries = call_.unsqueeze(call_.unsqueeze(in_cache, 2), 1);
  Value is_visible = call_.map("less_equal", {keys, queries});
  if (const int64_t window = call_.integer("local_window_size", -1); window >= 0) {
    const Value is_near = call_.map("less", {call_.map("subtract", {queries, SymScalar{window}}), keys});
    is_visible = call_.map("logical_and", {is_visible, is_near});
  }
  if (!call_.has_input(bias)) return {is_visible};
  return {call_.slice(call_.input(bias), -1, 0, total_), is_visible};
}

Values GroupQueryAttention::import() {
  if (call_.has_input(query_gain) || call_.has_input(key_gain)) {
    query_ = normalised(query_, query_gain);
    key_ = normalised(key_, key_gain);
  }
  if (call_.flag("do_rotary")) {
    query_ = rotated(query_);
    key_ = rotated(key_);
  }
  const Value keys = updated_cache(past_key, key_);
  const Value values = updated_cache(past_value, value_);
  const Values operands =
      in_groups(call_, query_, call_.slice(keys, 2, 0, key_count_), call_.slice(values, 2, 0, key_count_), masks());
  const double scale = call_.real("scale", 0);
  const Value attended = attend_in_groups(
      call_, operands, scale != 0 ? scale : lower::default_attention_scale(query_.shape[3]), call_.real("softcap", 0));
  return {merged_heads(call_, attended), after_eviction(keys), after_eviction(values)};
}

constexpr auto decoder_table = std::to_array<Operator>({
    {"TensorScatter", "axis mode=linear|circular", tensor_scatter},
    {"com.microsoft.GroupQueryAttention",
     "causal=1 do_rotary k_quant_type=NONE kv_num_heads local_window_size num_heads qk_norm_epsilon qk_output=0 "
     "rotary_interleaved scale sliding_window_cache smooth_softmax=0|-1 softcap v_quant_type=NONE",
     [](const Call& call) { return GroupQueryAttention{call}.import(); }},
    {"com.microsoft.RotaryEmbedding", "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale",
     contrib_rotary_embedding},
});

}  // namespace

std::span<const Operator> decoder_operators() { return decoder_table; }

}  // namespace baton::onnx
