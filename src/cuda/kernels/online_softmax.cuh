// The online softmax of flash attention. A row's weights are taken relative to the highest score seen so far, and what
// was summed before is rescaled when that rises. The division by the sum of the weights comes last.
//
// The trap is that a sum of large values overflows where their mean does not. So in f32 the weighted values are kept
// divided by a power of two that is at least the sum of the weights, which rounds nothing. In bf16 a fixed power of two
// scales all weights instead, which costs no instruction and rounds only results below 1e-33.
#pragma once

#include "generated.cuh"

constexpr f32 log2_of_e = 1.44269504f;

/// With `zeroes_nan_rows`, a row that has a NaN or an infinite score gets weights of 0.
inline f32 unless_nan(f32 value, f32 otherwise) { return config::zeroes_nan_rows ? fmaxf(value, otherwise) : value; }

/// The state of one query's softmax over some of its keys.
struct alignas(8) SoftmaxRow {
  f32 max = math::lowest<f32>();  ///< The score that has a relative weight of 1.
  f32 sum = 0;

  /// While all scores are minus infinity, any finite number gives them weight 0.
  f32 origin() const { return max == math::lowest<f32>() ? 0 : max; }

  /// The difference comes first, because a mask of -3.4e38 would overflow in any other unit.
  f32 relative_weight(f32 score) const { return unless_nan(math::power_of_two((score - origin()) * log2_of_e), 0); }

  /// What the value of a key with this score is multiplied by.
  f32 weight_of(f32 score) const {
    if constexpr (config::weight_exponent == 0) return relative_weight(score);
    return unless_nan(math::power_of_two(::fma(score - origin(), log2_of_e, f32{config::weight_exponent})), 0);
  }

  /// Returns the factor by which all earlier weights shrink.
  f32 raise_to(f32 score) {
    const f32 old_max = max;
    max = math::maximum(max, score);
    const f32 factor = relative_weight(old_max);
    sum *= factor;
    return factor;
  }

  /// What the weighted values are kept divided by.
  f32 divisor() const {
    constexpr u32 fraction_bits = 0x007fffff;
    return config::bounds_sums ? __uint_as_float((__float_as_uint(fmaxf(sum, 1)) + fraction_bits) & ~fraction_bits) : 1;
  }

  f32 inverse_divisor() const {
    constexpr u32 twice_the_exponent_bias = 254u << 23;
    return config::bounds_sums ? __uint_as_float(twice_the_exponent_bias - __float_as_uint(divisor())) : 1;
  }

  /// The factor that converts the weighted values of `part`, which has some of this row's keys.
  f32 factor_for(SoftmaxRow part) const { return relative_weight(part.max) * (part.divisor() * inverse_divisor()); }

  /// The state over all the keys of `parts`.
  template <int count>
  static SoftmaxRow merged(const SoftmaxRow (&parts)[count]) {
    SoftmaxRow all{parts[0].max};
#pragma unroll
    for (int i = 1; i < count; ++i) all.max = math::maximum(all.max, parts[i].max);
#pragma unroll
    for (int i = 0; i < count; ++i) all.sum += parts[i].sum * all.relative_weight(parts[i].max);
    return all;
  }

  /// Divides by the sum, once all keys are in.
  f32 normalised(f32 weight) const {
    constexpr bool zeroes_empty_rows = config::zeroes_masked_rows || config::zeroes_nan_rows;
    return zeroes_empty_rows && sum == 0 ? 0 : math::divide_approx(weight * divisor(), sum);
  }
};

/// Combines the values of the four lanes that share a row of a tensor core's accumulators.
inline f32 reduce_over_quad(f32 value, f32 (&combine)(f32, f32)) {
  value = combine(value, __shfl_xor_sync(full_mask, value, 1));
  return combine(value, __shfl_xor_sync(full_mask, value, 2));
}

/// The softmax of the rows that a lane has in a warp's `Scores`. Each lane sums only the weights of its own columns.
/// The lazy form takes about half the instructions for a tile, but its votes and branches lengthen a short kernel.
template <class Scores, bool is_lazy>
class OnlineSoftmax {
 public:
  static constexpr int rows = Scores::lane_rows;

  /// Turns `scale * scores` into weights, in place. The lazy form needs a positive `scale`.
  /// Returns, alike in all lanes, whether the weighted values that were summed so far need `rescale`.
  bool update(Scores& scores, f32 scale) {
    if constexpr (is_lazy) {
      return update_lazily(scores, scale);
    } else {
      return update_eagerly(scores, scale);
    }
  }

  void rescale(auto& weighted_values) const {
#pragma unroll
    for (int i = 0; i < rows; ++i) weighted_values.scale_row(i, factors_[i]);
  }

  /// Puts the new weights and the earlier weighted values under each row's new divisor. Call it after `rescale`.
  void bound_sums(Scores& weights, auto& weighted_values) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const SoftmaxRow row = whole_row(i);
      weights.scale_row(i, row.inverse_divisor());
      weighted_values.scale_row(i, divisors_[i] * row.inverse_divisor());
      divisors_[i] = row.divisor();
    }
  }

  /// Row `i` over the columns of all lanes. All lanes call this together.
  SoftmaxRow whole_row(int i) const { return {rows_[i].max, reduce_over_quad(rows_[i].sum, math::add<f32>)}; }

 private:
  /// The lazy form keeps a row's maximum until a score passes it by this much, as FlashAttention-4 does. Weights reach
  /// 245, which f16 holds as precisely as 1, and most tiles need no rescaling.
  static constexpr f32 slack = 5.5f;

  /// Up to this maximum, one fused multiply-add can both scale a score and subtract the maximum. Past it, as under a
  /// mask of -3.4e38, the rounding of the offset would show or overflow.
  static constexpr f32 largest_ordinary_max = 1024;

  /// Two chains, so that no comparison waits for the one before it.
  static f32 highest_in(const Scores& scores, int i) {
    f32 even = scores.at(i, 0), odd = scores.at(i, 1);
#pragma unroll
    for (int j = 2; j < Scores::lane_columns; j += 2) {
      even = math::maximum(even, scores.at(i, j));
      odd = math::maximum(odd, scores.at(i, j + 1));
    }
    return math::maximum(even, odd);
  }

  bool update_eagerly(Scores& scores, f32 scale) {
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      scores.scale_row(i, scale);
      factors_[i] = rows_[i].raise_to(reduce_over_quad(highest_in(scores, i), math::maximum<f32>));
#pragma unroll
      for (int j = 0; j < Scores::lane_columns; ++j) {
        scores.at(i, j) = rows_[i].weight_of(scores.at(i, j));
        rows_[i].sum += scores.at(i, j);
      }
    }
    return true;
  }

  bool update_lazily(Scores& scores, f32 scale) {
    const bool has_risen = raise_maxima(scores, scale);
    f32 offsets[rows];
#pragma unroll
    for (int i = 0; i < rows; ++i) offsets[i] = ::fma(rows_[i].origin(), -log2_of_e, f32{config::weight_exponent});
    if (is_extreme_) {
      Scores::for_each_element([&](int i, int j) {
        scores.at(i, j) = unless_nan(scores.at(i, j) * scale - rows_[i].origin(), math::lowest<f32>());
        offsets[i] = config::weight_exponent;
      });
      scale = 1;
    }
#pragma unroll
    for (int j = 0; j < Scores::lane_columns; ++j) {
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        scores.at(i, j) = math::power_of_two(::fma(scores.at(i, j), scale * log2_of_e, offsets[i]));
        rows_[i].sum += scores.at(i, j);
      }
    }
    return has_risen;
  }

  bool raise_maxima(const Scores& scores, f32 scale) {
    f32 highest[rows];
    bool is_near = true;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      highest[i] = highest_in(scores, i) * scale;
      is_near &= highest[i] <= rows_[i].max + slack;
    }
    if (__all_sync(full_mask, is_near)) return false;

    bool is_ordinary = true;
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      factors_[i] = rows_[i].raise_to(reduce_over_quad(highest[i], math::maximum<f32>));
      is_ordinary &= fabsf(rows_[i].origin()) <= largest_ordinary_max;
    }
    is_extreme_ = !__all_sync(full_mask, is_ordinary);
    return true;
  }

  SoftmaxRow rows_[rows];
  f32 factors_[rows] = {};
  f32 divisors_[rows] = {};
  bool is_extreme_ = false;
};

/// The last factor for weighted values that count `weight` times in `row`, which covers all the block's keys. With
/// split-KV they stay undivided, and the row's state goes to attention_combine.cu if this lane `stores_state`.
inline f32 finish_row(const Arguments& args, SoftmaxRow row, f32 weight, Point at, bool stores_state) {
#if BATON_SPLIT_KV
  if (stores_state && at[1] < args.m) reinterpret_cast<SoftmaxRow*>(args.split_rows)[at[0] * args.m + at[1]] = row;
  return weight;
#else
  return row.normalised(weight);
#endif
}
