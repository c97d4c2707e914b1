// How attention.cu brings queries, keys and values into shared memory, and multiplies them. There is a class `Operands`
// for 16-bit elements, and one for f32, which goes through the tensor cores as three bf16 parts (see bf16x3.cuh).
#pragma once

#include "attention_tiles.cuh"
#include "bf16x3.cuh"
#include "warp_mma.cuh"

constexpr int threads = config::warps_m * config::warps_n * warp_size;
constexpr int warp_rows = config::tile_m / config::warps_m;
constexpr int warp_keys = config::tile_n / config::warps_n;

/// `rows` queries, keys or values of `size` 16-bit elements in shared memory, padded with zeros to whole fragments.
template <int rows, int size>
struct PaddedTile {
  static constexpr int slices = ceil_div(size, 16);
  static constexpr int chunks = slices * 2;
  /// The odd chunk puts any eight chunks that lie above each other in different banks.
  static constexpr int pitch = (chunks + 1) * chunk_bytes;
  static constexpr int bytes = rows * pitch;
  static constexpr int chunks_of_thread = ceil_div(rows * chunks, threads);

  /// Calls `visit(i, offset, source, elements)` for this thread's chunks of the rows from `first` on, of the `count`
  /// that there are. `elements` of the chunk's eight lie at `source`, and the rest are zeros.
  static void for_each_chunk(Index first, Index count, const auto& address_of, const auto& visit) {
#pragma unroll
    for (int i = 0; i < chunks_of_thread; ++i) {
      const u32 item = threadIdx.x + i * threads;
      const int row = item / chunks;
      const int column = item % chunks * 8;
      if (rows * chunks % threads != 0 && row >= rows) break;
      const bool is_inside = first + row < count && column < size;
      visit(i, row * pitch + column * 2, address_of(is_inside ? first + row : 0, is_inside ? column : 0),
            is_inside ? smaller(size - column, 8) : 0);
    }
  }

  /// Sixteen rows from `row` on, by one slice of 16 columns. Values are summed down their rows, so they are transposed.
  template <MmaOperand operand, bool transposed = false>
  static Lanes<u32, 4> fragment(u32 place, int row, int slice) {
    const FragmentPlace part = fragment_place<operand>();
    const u32 down = row + (transposed ? part.chunk : part.lines) * 8 + lane_id() % 8;
    const u32 across = slice * 2 + (transposed ? part.lines : part.chunk);
    return ldmatrix<transposed>(place + down * pitch + across * chunk_bytes);
  }
};

using Queries = PaddedTile<config::tile_m, config::key_size>;
using Keys = PaddedTile<config::tile_n, config::key_size>;
using Values = PaddedTile<config::tile_n, config::value_size>;
using Scores = WarpAccumulators<warp_rows / 16, warp_keys / 16>;
using WeightedValues = WarpAccumulators<warp_rows / 16, Values::slices>;

/// Where a block's operands lie in global memory, and a warp's share of them in a tile.
struct OperandPlaces {
  const Arguments& args;
  QueryTile tile;
  int row, key;

  auto queries() const {
    return [this](Index query, Index column) { return QuerySource::address(args, {tile.batch, query, column}); };
  }

  // Packed heads share their keys and values, so those of the first serve.
  auto keys() const {
    return [this](Index number, Index column) { return KeySource::address(args, {tile.batch, 0, column, number}); };
  }
  auto values() const {
    return [this](Index number, Index column) { return ValueSource::address(args, {tile.batch, 0, number, column}); };
  }
};

#if !BATON_BF16X3
/// Two stages of keys and values, so that the next tile is copied while this one is multiplied.
class Operands : OperandPlaces {
 public:
  explicit Operands(const OperandPlaces& places) : OperandPlaces(places) {}

  void load_queries() { copy<Queries>(shared_address(shared_memory), tile.first_row, args.m, queries()); }
  void start(Index key_tile) { copy_keys(key_tile, 0); }

  /// All threads call this before they multiply with the tile.
  void acquire(Index key_tile, bool has_next) {
    stage_ ^= 1;
    cp_async_wait<0>();
    __syncthreads();
    if (has_next) copy_keys(key_tile + 1, stage_ ^ 1);
  }

  Scores multiply_keys() const {
    Scores scores;
#pragma unroll
    for (int slice = 0; slice < Keys::slices; ++slice) {
      Lanes<u32, 4> a[warp_rows / 16], b[warp_keys / 16];
#pragma unroll
      for (int i = 0; i < warp_rows / 16; ++i)
        a[i] = Queries::fragment<MmaOperand::a>(shared_address(shared_memory), row + i * 16, slice);
#pragma unroll
      for (int j = 0; j < warp_keys / 16; ++j)
        b[j] = Keys::fragment<MmaOperand::b>(keys_in(stage_), key + j * 16, slice);
      scores.multiply_add(a, b);
    }
    return scores;
  }

  void multiply_values(WeightedValues& weighted_values, const Scores& weights) const {
#pragma unroll
    for (int slice = 0; slice < warp_keys / 16; ++slice) {
      Lanes<u32, 4> a[warp_rows / 16], b[Values::slices];
#pragma unroll
      for (int i = 0; i < warp_rows / 16; ++i) a[i] = weights.as_fragment<config::ElementA>(i, slice);
#pragma unroll
      for (int j = 0; j < Values::slices; ++j)
        b[j] = Values::fragment<MmaOperand::b, true>(keys_in(stage_) + Keys::bytes, key + slice * 16, j);
      weighted_values.multiply_add(a, b);
    }
  }

 private:
  static u32 keys_in(u32 stage) {
    return shared_address(shared_memory) + Queries::bytes + stage * (Keys::bytes + Values::bytes);
  }

  template <class Tile>
  static void copy(u32 place, Index first, Index count, const auto& address_of) {
    Tile::for_each_chunk(first, count, address_of, [&](int, u32 offset, const void* source, int elements) {
      cp_async(place + offset, source, elements * 2);
    });
  }

  void copy_keys(Index key_tile, u32 stage) const {
    copy<Keys>(keys_in(stage), key_tile * config::tile_n, args.n, keys());
    copy<Values>(keys_in(stage) + Keys::bytes, key_tile * config::tile_n, args.n, values());
    cp_async_commit();
  }

  u32 stage_ = 1;
};
#else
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

  /// A weight too small to split exactly is nothing beside that of the row's maximum, which is 1.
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
      Tile::for_each_chunk(
          0, 0, [](Index, Index) { return 0; },
          [&](int i, u32 offset, int, int) {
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
#endif
