// What the kernels of attention share: the keys and values, seen alike, and a step of the online softmax.
struct Keys {
  enum : int { channels = key_channels };
  static Value element(thread const Operands& at, Batch batch, Index key, Index channel) {
    return load_key(at, batch, channel, key);
  }
  static Vector vector(thread const Operands& at, Batch batch, Index key, Index channel) {
    return load_key_vector(at, batch, channel, key);
  }
};

struct Values {
  enum : int { channels = value_channels };
  static Value element(thread const Operands& at, Batch batch, Index key, Index channel) {
    return load_value(at, batch, key, channel);
  }
  static Vector vector(thread const Operands& at, Batch batch, Index key, Index channel) {
    return load_value_vector(at, batch, key, channel);
  }
};

// Four channels of one key, where `channel` is below `padded_channels`. Zeros follow the last key and the last channel.
template <class Source, int padded_channels>
inline Vector load_channels(thread const Operands& at, Batch batch, Index key, int channel) {
  Vector vector = zero_vector();
  if (key >= size::keys(at)) return vector;
  if (Source::channels == padded_channels || channel + vector_size <= Source::channels) {
    return Source::vector(at, batch, key, channel);
  }
  UNROLL for (int i = 0; i < vector_size; ++i) {
    if (channel + i >= Source::channels) continue;
    vector[i] = ElementFormat::store(Source::element(at, batch, key, channel + i));
  }
  return vector;
}

// The weight of a score in a row whose greatest so far is `top`.
inline float softmax_weight(float score, float top) {
  if (zeroes_nan_rows && !(top < infinity())) return 0.0f;
  // While every score is minus infinity, subtracting `top` would give NaN.
  return math::exp(score - (top == -infinity() ? 0.0f : top));
}

// A sum of large values overflows where their mean does not. So weighted values are kept divided by this power of two,
// which is at least the `total` of their weights and rounds nothing.
inline float divisor_for(float total) {
  const uint fraction_bits = 0x007fffffu;
  return as_type<float>((as_type<uint>(total > 1 ? total : 1.0f) + fraction_bits) & ~fraction_bits);
}

inline float inverse_of_power(float power) {
  const uint twice_the_exponent_bias = 254u << 23;
  return as_type<float>(twice_the_exponent_bias - as_type<uint>(power));
}

// A total of 0 means that every weight was 0. Dividing by it gives the NaN that a plain softmax would.
inline float softmax_scale(float total) { return zeroes_masked_rows && total == 0 ? 1.0f : divisor_for(total) / total; }

// The query of one row of the scores.
struct Query {
  Batch batch;
  Index row;
};
