// attention.cu's Operands for f32 on the tensor cores, as three bf16 parts (see bf16x3.cuh).
#pragma once

#include "attention_operands.cuh"
#include "bf16x3.cuh"

/// Each operand is split once for the block, into a PaddedTile for each part. A tile that can't be split exactly is
/// multiplied with f32 instructions, straight from global memory.
class Operands : OperandPlaces {
 public:
  explicit Operands(const OperandPlaces& places) : OperandPlaces(places) {}

  void load_queries() {
    Loaded<Queries> loaded;
    loaded.load(tile.first_row, args.m, queries());
    has_exact_queries_ = loaded.split_into(0);
  }

  /// There is one stage. The other blocks of the multiprocessor hide the wait for its loads.
  void start(Index /*key_tile*/) {}

  void acquire(Index key_tile, bool /*has_next*/) {
    Loaded<Keys> loaded_keys;
    Loaded<Values> loaded_values;
    loaded_keys.load(key_tile * config::tile_n, args.n, keys());
    loaded_values.load(key_tile * config::tile_n, args.n, values());
    __syncthreads();
    const bool has_exact_keys = loaded_keys.split_into(keys_offset);
    const bool has_exact_values = loaded_values.split_into(values_offset);
    is_exact_ = __syncthreads_and(has_exact_queries_ && has_exact_keys && has_exact_values);
    first_key_ = key_tile * config::tile_n + key;
  }

  Scores multiply_keys() const {
    Scores scores;
    if (!is_exact_) return multiply_keys_in_f32();
#pragma unroll
    for (int slice = 0; slice < Keys::slices; ++slice) {
      const auto of_queries = [&](int part) {
        return Queries::fragment<MmaOperand::a>(shared_address(shared_memory) + part * Queries::bytes, row, slice);
      };
      const Lanes<u32, 4> a[bf16_parts]{of_queries(0), of_queries(1), of_queries(2)};
      multiply_parts(scores, a, [&](int part, int j) {
        return Keys::fragment<MmaOperand::b>(shared_address(shared_memory) + keys_offset + part * Keys::bytes,
                                             key + j * 16, slice);
      });
    }
    return scores;
  }

  /// A weight too small to split exactly is nothing beside the sum of its row's weights, which is about 1.
  void multiply_values(WeightedValues& weighted_values, const Scores& weights) const {
    if (!is_exact_) return multiply_values_in_f32(weighted_values, weights);
#pragma unroll
    for (int slice = 0; slice < warp_keys / 16; ++slice) {
      Lanes<u32, 4> a[bf16_parts];
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const int j = slice * 4 + word / 2 * 2;
        const SplitPair pair = split_pair(weights.at(word % 2, j), weights.at(word % 2, j + 1));
        a[0][word] = pair[0], a[1][word] = pair[1], a[2][word] = pair[2];
      }
      multiply_parts(weighted_values, a, [&](int part, int j) {
        const u32 place = shared_address(shared_memory) + values_offset + part * Values::bytes;
        return Values::fragment<MmaOperand::b, true>(place, key + slice * 16, j);
      });
    }
  }

 private:
  static_assert(warp_rows == 16);
  static constexpr u32 keys_offset = bf16_parts * Queries::bytes;
  static constexpr u32 values_offset = keys_offset + bf16_parts * Keys::bytes;

  /// A thread's share of a tile, on its way through registers.
  template <class Tile>
  struct Loaded {
    Pack<f32, 8> chunks[Tile::chunks_of_thread];

    void load(Index first, Index count, const auto& address_of) {
      Tile::for_each_chunk(first, count, address_of, [&](int i, u32, const f32* source, int elements) {
        chunks[i] = Pack<f32, 8>::load<true>(source, 1, elements);
      });
    }

    /// Returns whether the split is exact.
    bool split_into(u32 place) const {
      Magnitudes magnitudes;
      Tile::for_each_offset([&](int i, u32 offset) {
        Lanes<u32, 4> parts[bf16_parts];
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          const f32 x = chunks[i][word * 2], y = chunks[i][word * 2 + 1];
          magnitudes.include(x), magnitudes.include(y);
          const SplitPair pair = split_pair(x, y);
          parts[0][word] = pair[0], parts[1][word] = pair[1], parts[2][word] = pair[2];
        }
#pragma unroll
        for (int part = 0; part < bf16_parts; ++part)
          *reinterpret_cast<Lanes<u32, 4>*>(shared_memory + place + part * Tile::bytes + offset) = parts[part];
      });
      return is_split_exact(magnitudes.least_exponent(), magnitudes.least_exponent());
    }
  };

  /// Adds the products over 16 elements of the inner axis. `fragment_of_b(part, j)` loads 16 columns.
  template <int across>
  static void multiply_parts(WarpAccumulators<1, across>& total, const Lanes<u32, 4> (&a)[bf16_parts],
                             const auto& fragment_of_b) {
#pragma unroll
    for (int j = 0; j < across; ++j) {
      const Lanes<u32, 4> b[bf16_parts]{fragment_of_b(0, j), fragment_of_b(1, j), fragment_of_b(2, j)};
      WarpAccumulators<1, 1> sum;
      for_each_term([&](int part_of_a, int part_of_b, bool) { sum.multiply_add({a[part_of_a]}, {b[part_of_b]}); });
      sum.for_each_element([&](int i, int column) { total.at(i, j * 4 + column) += sum.at(i, column); });
    }
  }

  Scores multiply_keys_in_f32() const {
    Scores scores;
#pragma unroll 1
    for (int column = 0; column < config::key_size; ++column) {
      Scores::for_each_element([&](int i, int j) {
        const f32 query = *queries()(smaller(tile.first_row + row + Scores::row_of(i), args.m - 1), column);
        const f32 element = *keys()(smaller(first_key_ + Scores::column_of(j), args.n - 1), column);
        scores.at(i, j) = ::fma(query, element, scores.at(i, j));
      });
    }
    return scores;
  }

  void multiply_values_in_f32(WeightedValues& weighted_values, const Scores& weights) const {
#pragma unroll 1
    for (int number = 0; number < warp_keys && first_key_ + number < args.n; ++number) {
      // One lane of each quad has the key's weights.
      f32 held[2] = {};
      Scores::for_each_element(
          [&](int i, int j) { held[i] = Scores::column_of(j) == number ? weights.at(i, j) : held[i]; });
      const f32 weight[2]{__shfl_sync(full_mask, held[0], number / 2 % 4, 4),
                          __shfl_sync(full_mask, held[1], number / 2 % 4, 4)};
      WeightedValues::for_each_element([&](int i, int j) {
        const f32 element =
            *values()(first_key_ + number, smaller(WeightedValues::column_of(j), config::value_size - 1));
        weighted_values.at(i, j) = ::fma(weight[i], element, weighted_values.at(i, j));
      });
    }
  }

  Index first_key_ = 0;  ///< Of this warp, in the current tile.
  bool has_exact_queries_ = true, is_exact_ = true;
};
