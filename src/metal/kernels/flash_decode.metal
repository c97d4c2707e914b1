// Flash decoding: attention of a few queries over a KV cache, which is bound by reading the cache once.
//
// One query would fill an eighth of a matrix fragment, and a few heads would leave most of the GPU idle. So a SIMD-group
// owns one query of one head and one split of the keys, and reads the cache where it lies, at any strides. Its lanes form
// teams of eight, each of which takes one key at a time and keeps an online softmax of its own. Grouped heads are
// neighbours in a threadgroup, so they read their keys through the same cache lines.
//
// With several splits, pass 0 leaves each one's softmax in the workspace, and pass 1 merges them in a fixed order.
enum : int {
  team_size = 8,
  teams = simd_width / team_size,
  team_channels = team_size * vector_size,
  key_vectors = padded_key_channels / team_channels,
  value_vectors = padded_value_channels / team_channels,
  own_outputs = value_vectors * vector_size,
};

// The channel of the `i`th element that a member of a team holds.
inline int channel_of(int member, int i) { return i / vector_size * team_channels + member * vector_size + i % vector_size; }

// The softmax over some of a row's keys. One key alone has its score, a total of 1, and its value.
struct PartialSoftmax {
  float top;                   // The greatest score.
  float total;                 // The sum of the weights, relative to `top`.
  float outputs[own_outputs];  // Divided by `divisor_for(total)`, and not yet by `total`.

  void merge(PartialSoftmax other) {
    const float new_top = math::maximum(top, other.top);
    const float own_weight = softmax_weight(top, new_top);
    const float other_weight = softmax_weight(other.top, new_top);
    top = new_top;
    const float new_total = total * own_weight + other.total * other_weight;
    const float inverse = inverse_of_power(divisor_for(new_total));
    const float own_factor = own_weight * (divisor_for(total) * inverse);
    const float other_factor = other_weight * (divisor_for(other.total) * inverse);
    total = new_total;
    UNROLL for (int i = 0; i < own_outputs; ++i) {
      outputs[i] = metal::fma(other.outputs[i], other_factor, outputs[i] * own_factor);
    }
  }

  void merge_teams() {
    UNROLL for (int mask = team_size; mask < simd_width; mask *= 2) {
      PartialSoftmax other;
      other.top = shuffle_xor(top, mask);
      other.total = shuffle_xor(total, mask);
      UNROLL for (int i = 0; i < own_outputs; ++i) other.outputs[i] = shuffle_xor(outputs[i], mask);
      merge(other);
    }
  }
};

inline PartialSoftmax empty_softmax() { return PartialSoftmax{-infinity(), 0.0f, {}}; }

// In the workspace a split has its top, its total and then its outputs.
inline device float* stored_split(thread const Operands& at, Index row, Index split) {
  return (device float*)at.workspace + (row * size::splits(at) + split) * (2 + padded_value_channels);
}

inline PartialSoftmax attend_to_key(thread const Operands& at, Query query, thread const float* elements, Index key,
                                    int member) {
  float dot = 0;
  UNROLL for (int first = 0; first < key_vectors * vector_size; first += vector_size) {
    const Vector vector = load_channels<Keys, padded_key_channels>(at, query.batch, key, channel_of(member, first));
    UNROLL for (int i = 0; i < vector_size; ++i) {
      dot = metal::fma(elements[first + i], ElementFormat::load(vector[i]), dot);
    }
  }
  UNROLL for (int mask = 1; mask < team_size; mask *= 2) dot += shuffle_xor(dot, mask);

  PartialSoftmax one;
  one.top = key < size::keys(at) ? Score::element(at, query.batch, query.row, key, Results{dot}) : -infinity();
  one.total = 1;
  UNROLL for (int first = 0; first < own_outputs; first += vector_size) {
    const Vector vector = load_channels<Values, padded_value_channels>(at, query.batch, key, channel_of(member, first));
    UNROLL for (int i = 0; i < vector_size; ++i) one.outputs[first + i] = ElementFormat::load(vector[i]);
  }
  return one;
}

inline PartialSoftmax attend_to_split(thread const Operands& at, Query query, Index split, int team, int member) {
  float elements[key_vectors * vector_size];
  UNROLL for (int i = 0; i < key_vectors * vector_size; ++i) {
    const int channel = channel_of(member, i);
    elements[i] = channel < key_channels ? load_query(at, query.batch, query.row, channel) : 0.0f;
  }
  PartialSoftmax softmax = empty_softmax();
  const Index end = smaller((split + 1) * size::split_keys(at), size::keys(at));
  for (Index tile = split * size::split_keys(at); tile < end; tile += tile_keys) {
    if ((TileFlags::element(at, query.batch, query.row, tile, Results{}) & tile_absent) != 0) continue;
    // Every team takes the same number of steps, because a shuffle needs all the lanes.
    for (Index first = tile; first < smaller(tile + tile_keys, end); first += teams) {
      softmax.merge(attend_to_key(at, query, elements, first + team, member));
    }
  }
  return softmax;
}

inline PartialSoftmax merge_splits(thread const Operands& at, Index row, int team, int member) {
  PartialSoftmax softmax = empty_softmax();
  for (Index split = team; split < size::splits(at); split += teams) {
    device const float* stored = stored_split(at, row, split);
    PartialSoftmax other{stored[0], stored[1], {}};
    UNROLL for (int i = 0; i < own_outputs; ++i) other.outputs[i] = stored[2 + channel_of(member, i)];
    softmax.merge(other);
  }
  return softmax;
}

inline void run(thread const Operands& at, ThreadPosition here) {
  const Index simdgroup = here.group * (group_size / simd_width) + here.thread_index / simd_width;
  const Index row = simdgroup % size::rows(at);
  const Index split = simdgroup / size::rows(at);
  if (split >= (here.pass == 0 ? size::splits(at) : 1)) return;
  const int team = here.thread_index % simd_width / team_size;
  const int member = here.thread_index % team_size;
  const Query query{batch_at(at, row / size::queries(at)), row % size::queries(at)};

  PartialSoftmax softmax =
      here.pass == 0 ? attend_to_split(at, query, split, team, member) : merge_splits(at, row, team, member);
  softmax.merge_teams();
  if (team != 0) return;

  if (here.pass == 0 && size::splits(at) > 1) {
    device float* stored = stored_split(at, row, split);
    if (member == 0) {
      stored[0] = softmax.top;
      stored[1] = softmax.total;
    }
    UNROLL for (int i = 0; i < own_outputs; ++i) stored[2 + channel_of(member, i)] = softmax.outputs[i];
    return;
  }
  const float scale = softmax_scale(softmax.total);
  UNROLL for (int i = 0; i < own_outputs; ++i) {
    const int channel = channel_of(member, i);
    if (channel < value_channels) store(at, query.batch, query.row, channel, Results{softmax.outputs[i] * scale});
  }
}
