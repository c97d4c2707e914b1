// Flash attention. A threadgroup owns `tile_rows` queries, eight to a SIMD-group, and walks over the keys in tiles with
// an online softmax, so no score leaves the registers. The fragment that receives the scores becomes the left operand
// of the product with the values.
//
// Heads that share their keys and values (grouped-query attention) are packed into the rows, head after head. So they
// share each tile's loads, and a few queries still fill a tile.

// Merges the values of the four lanes that share a row.
template <class Reducer>
inline Reducer merge_along_row(Reducer own) {
  const Reducer pair = Reducer::merge(own, Reducer::shuffled(own, 1));
  return Reducer::merge(pair, Reducer::shuffled(pair, 8));
}

enum : int { key_fragments = tile_keys / fragment_size };

// One SIMD-group's eight rows. A lane has a share in one of them.
struct OnlineSoftmax {
  Query query;
  int lane;
  Fragment queries[KeyTile::fragments_across];
  Fragment outputs[ValueTile::fragments_across];  // Divided by `divisor`, and not yet by the sum of the weights.
  float top;                                      // The row's greatest score so far.
  float own_total;                                // The sum of this lane's weights, relative to `top`.
  float divisor;                                  // `divisor_for` the row's sum of weights.

  void start(thread const Operands& at) {
    UNROLL for (int i = 0; i < 2 * KeyTile::fragments_across; ++i) {
      const int channel = column_of(i);
      const float element = channel < key_channels ? load_query(at, query.batch, query.row, channel) : 0.0f;
      queries[i / 2].thread_elements()[i % 2] = element;
    }
    UNROLL for (int j = 0; j < ValueTile::fragments_across; ++j) outputs[j] = zero_fragment();
    top = -infinity();
    own_total = 0;
    divisor = 1;
  }

  // The column of the lane's `i`th element in a row of fragments.
  int column_of(int i) { return i / 2 * fragment_size + fragment_column(lane) + i % 2; }

  void multiply_keys(thread Fragment* products, threadgroup const Element* tile) {
    UNROLL for (int j = 0; j < key_fragments; ++j) products[j] = zero_fragment();
    Fragment keys[key_fragments];
    UNROLL for (int i = 0; i < KeyTile::fragments_across; ++i) {
      UNROLL for (int j = 0; j < key_fragments; ++j) {
        load_fragment<1, KeyTile::pitch>(keys[j], tile + (j * KeyTile::pitch + i) * fragment_size, lane);
      }
      UNROLL for (int j = 0; j < key_fragments; ++j) {
        metal::simdgroup_multiply_accumulate(products[j], queries[i], keys[j], products[j]);
      }
    }
  }

  // Turns the products into weights in place, and rescales what was summed under the old `top`.
  void weigh(thread const Operands& at, thread Fragment* products, Index first_key) {
    float scores[2 * key_fragments];
    float own_top = top;
    UNROLL for (int i = 0; i < 2 * key_fragments; ++i) {
      const Index key = first_key + column_of(i);
      const Results product{products[i / 2].thread_elements()[i % 2]};
      scores[i] = key < size::keys(at) ? Score::element(at, query.batch, query.row, key, product) : -infinity();
      own_top = math::maximum(own_top, scores[i]);
    }
    const float new_top = merge_along_row(Max<float>{own_top}).value;

    const float rescale = softmax_weight(top, new_top);
    top = new_top;
    own_total *= rescale;
    UNROLL for (int i = 0; i < 2 * key_fragments; ++i) {
      scores[i] = softmax_weight(scores[i], new_top);
      own_total += scores[i];
    }

    const float new_divisor = divisor_for(merge_along_row(Sum<float>{own_total}).value);
    const float inverse = inverse_of_power(new_divisor);
    const float factor = rescale * (divisor * inverse);
    divisor = new_divisor;
    UNROLL for (int i = 0; i < 2 * key_fragments; ++i) products[i / 2].thread_elements()[i % 2] = scores[i] * inverse;
    UNROLL for (int i = 0; i < 2 * ValueTile::fragments_across; ++i) {
      const float rescaled = outputs[i / 2].thread_elements()[i % 2] * factor;
      outputs[i / 2].thread_elements()[i % 2] = rescaled;
    }
  }

  void multiply_values(thread Fragment* weights, threadgroup const Element* tile) {
    Fragment values[key_fragments];
    UNROLL for (int j = 0; j < ValueTile::fragments_across; ++j) {
      UNROLL for (int i = 0; i < key_fragments; ++i) {
        load_fragment<ValueTile::pitch, 1>(values[i], tile + (i * ValueTile::pitch + j) * fragment_size, lane);
      }
      UNROLL for (int i = 0; i < key_fragments; ++i) {
        metal::simdgroup_multiply_accumulate(outputs[j], weights[i], values[i], outputs[j]);
      }
    }
  }

  void write(thread const Operands& at, bool has_query) {
    const float scale = softmax_scale(merge_along_row(Sum<float>{own_total}).value);
    UNROLL for (int i = 0; i < 2 * ValueTile::fragments_across; ++i) {
      const Results output{outputs[i / 2].thread_elements()[i % 2] * scale};
      if (has_query && column_of(i) < value_channels) store(at, query.batch, query.row, column_of(i), output);
    }
  }
};

inline void run(thread const Operands& at, ThreadPosition here) {
  const Index rows = size::packed_heads(at) * size::queries(at);
  const Index tiles = blocks_of(tile_rows, rows);
  const Index first_head = here.group / tiles * size::packed_heads(at);
  const Index simdgroup_row = here.group % tiles * tile_rows + here.thread_index / simd_width * fragment_size;

  // A lane past the last row repeats it, and stores nothing.
  OnlineSoftmax softmax;
  softmax.lane = here.thread_index % simd_width;
  const Index row = simdgroup_row + fragment_row(softmax.lane);
  const Index clamped = smaller(row, rows - 1);
  softmax.query = Query{batch_at(at, first_head + clamped / size::queries(at)), clamped % size::queries(at)};
  softmax.start(at);

  const Batch shared_batch = batch_at(at, first_head);
  threadgroup Element* key_tile = (threadgroup Element*)here.scratch;
  threadgroup Element* value_tile = key_tile + KeyTile::element_count;
  const KeyRange range = needed_keys(at, here, softmax.query);
  for (Index first_key = range.begin; first_key < range.end; first_key += tile_keys) {
    KeyTile::copy(at, shared_batch, first_key, here.thread_index, key_tile);
    ValueTile::copy(at, shared_batch, first_key, here.thread_index, value_tile);
    barrier();  // The tiles are written.
    if (simdgroup_row < rows) {
      Fragment scores[key_fragments];
      softmax.multiply_keys(scores, key_tile);
      softmax.weigh(at, scores, first_key);
      softmax.multiply_values(scores, value_tile);
    }
    barrier();  // The tiles are read.
  }
  softmax.write(at, row < rows);
}
