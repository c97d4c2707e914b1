// LinearAttention: each head keeps a matrix, which each token decays, corrects, writes to and then reads.
//
// A token's update depends on the one before it, so this is a plain loop on the host, in f32 as ONNX specifies.
#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "onnx/host/host_operators.hpp"

namespace baton::onnx {
namespace {

enum LinearAttentionInput : std::uint8_t { queries, keys, values, past_state, log_decays, write_rates };

struct HeadCounts {
  int64_t query;
  int64_t key;
  int64_t state;  ///< The values have as many.

  int64_t output() const { return std::max(query, state); }
};

/// An input of [batch, tokens, heads * width], or an absent one.
class PackedHeads {
 public:
  PackedHeads(HostCall& call, LinearAttentionInput input, int64_t heads) : heads_(heads) {
    if (!call.has_input(input)) return;
    const Dims& shape = call.tensor(input).shape();
    const Dims& leading = call.tensor(queries).shape();
    if (shape.size() != 3 || shape.slice(0, 2) != leading.slice(0, 2) || shape[2] == 0 || shape[2] % heads != 0)
      fail("input {} is {}, but must be [batch, tokens, {} heads * width] for queries of {}", int{input}, shape, heads,
           leading);
    width_ = shape[2] / heads;
    tensor_ = call.frame.on_host(call.tensor(input)).to(DType::f32);
    numbers_ = tensor_->data<const float>();
  }

  int64_t width() const { return width_; }
  /// The vector that head `head` of `count` shares with its neighbours. `row` counts tokens through the batch.
  std::span<const float> at(int64_t row, int64_t head, int64_t count) const {
    if (width_ == 0) return {};
    return {numbers_ + (((row * heads_) + (head / (count / heads_))) * width_), static_cast<std::size_t>(width_)};
  }

 private:
  int64_t heads_;
  int64_t width_ = 0;
  std::optional<Tensor> tensor_;
  const float* numbers_ = nullptr;
};

/// Adds `factor * vector^T state` to `sums`.
void read_state(const float* state, std::span<const float> vector, float factor, std::span<float> sums) {
  for (const float element : vector) {
    for (float& sum : sums) sum += factor * element * *state++;
  }
}

/// `log_decay` has one number or one for each of the key's, and `rate` has one. Each is empty if the rule lacks it.
void update_state(float* state, std::span<const float> key, std::span<const float> value,
                  std::span<const float> log_decay, std::span<const float> rate) {
  for (std::size_t i = 0; i < key.size() && !log_decay.empty(); ++i) {
    const float decay = std::exp(log_decay[i % log_decay.size()]);
    for (float& element : std::span{state + (i * value.size()), value.size()}) element *= decay;
  }
  std::vector<float> written(value.begin(), value.end());
  if (!rate.empty()) {
    read_state(state, key, -1, written);
    for (float& element : written) element *= rate.front();
  }
  for (const float element : key) {
    for (const float number : written) *state++ += element * number;
  }
}

/// A new f32 tensor, which holds the past state or zeros.
Tensor initial_state(HostCall& call, const Dims& shape) {
  const Tensor state = call.frame.host_tensor(shape, DType::f32);
  std::fill_n(state.data<float>(), state.size(), 0.0F);
  if (!call.has_input(past_state)) return state;
  const Tensor past = call.frame.on_host(call.tensor(past_state)).to(DType::f32);
  if (past.shape() != shape) fail("the past state is {}, but must be {}", past.shape(), shape);
  std::copy_n(past.data<const float>(), past.size(), state.data<float>());
  return state;
}

Data linear_attention(HostCall& call, HeadCounts heads, double given_scale, bool keeps_each_state) {
  const DType dtype = call.tensor(queries).dtype();
  require_floating("linear_attention", dtype);
  const bool shares_rate =
      call.has_input(write_rates) && call.tensor(write_rates).rank() == 3 && call.tensor(write_rates).shape()[2] == 1;
  const PackedHeads query{call, queries, heads.query};
  const PackedHeads key{call, keys, heads.key};
  const PackedHeads value{call, values, heads.state};
  const PackedHeads decay{call, log_decays, heads.state};
  const PackedHeads rate{call, write_rates, shares_rate ? 1 : heads.state};
  if (key.width() != query.width() || value.width() == 0 || rate.width() > 1 ||
      (decay.width() > 1 && decay.width() != key.width())) {
    fail("a head has {} numbers in the query, {} in the key, {} in the value, {} in the decay and {} in beta",
         query.width(), key.width(), value.width(), decay.width(), rate.width());
  }
  const int64_t batch = call.tensor(queries).shape()[0];
  const int64_t tokens = call.tensor(queries).shape()[1];
  const int64_t width = value.width();
  const int64_t matrix = checked_multiply(key.width(), width);
  const auto scale = static_cast<float>(given_scale != 0 ? given_scale : 1 / std::sqrt(key.width()));

  const Tensor state = initial_state(call, {batch, heads.state, key.width(), width});
  const Tensor output = call.frame.host_tensor({batch, tokens, checked_multiply(heads.output(), width)}, DType::f32);
  const Tensor history =
      call.frame.host_tensor({batch, keeps_each_state ? tokens : 0, heads.state, key.width(), width}, DType::f32);
  std::fill_n(output.data<float>(), output.size(), 0.0F);
  for (int64_t row = 0; row < batch * tokens; ++row) {
    call.frame.poll();
    float* const states = state.data<float>() + (row / tokens * heads.state * matrix);
    for (int64_t head = 0; head < heads.state; ++head) {
      const auto own = [&](const PackedHeads& input) { return input.at(row, head, heads.state); };
      update_state(states + (head * matrix), own(key), own(value), own(decay), own(rate));
    }
    for (int64_t head = 0; head < heads.output(); ++head) {
      read_state(states + (head / (heads.output() / heads.state) * matrix), query.at(row, head, heads.output()), scale,
                 {output.data<float>() + (((row * heads.output()) + head) * width), static_cast<std::size_t>(width)});
    }
    if (keeps_each_state)
      std::copy_n(states, heads.state * matrix, history.data<float>() + (row * heads.state * matrix));
  }
  const DType state_dtype = call.has_input(past_state) ? call.tensor(past_state).dtype() : dtype;
  return {output.to(dtype), state.to(state_dtype), history.to(state_dtype)};
}

}  // namespace

HostFunction prepare_linear_attention(const Call& call) {
  const int64_t query = call.integer("q_num_heads");
  const int64_t key = call.integer("kv_num_heads");
  const int64_t value = call.integer("v_num_heads", 0);
  if (query < 1 || key < 1 || query % key != 0 || value < 0 || (value > 0 && (query != key || value % key != 0)))
    fail("{} query heads, {} key heads and {} value heads don't form groups", query, key, value);
  const auto is_named = [](const std::vector<std::string>& names, std::size_t i) {
    return i < names.size() && !names[i].empty();
  };
  const std::string_view rule = call.text("update_rule", "gated_delta");
  if (is_named(call.node().inputs, log_decays) != rule.starts_with("gated") ||
      is_named(call.node().inputs, write_rates) != rule.ends_with("delta"))
    fail("update_rule is {}, but only a gated rule takes a decay, and only a delta rule a beta", in_quotes(rule));
  return [heads = HeadCounts{query, key, std::max(key, value)}, scale = call.real("scale", 0),
          keeps_each_state = call.has_output(2)](HostCall& host) {
    return linear_attention(host, heads, scale, keeps_each_state);
  };
}

}  // namespace baton::onnx
