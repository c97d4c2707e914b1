// How attention.cu copies tiles into shared memory unchanged. The next keys and values are on their way while the
// current ones are multiplied. All threads call `acquire` before they multiply with a tile.
#pragma once

#include "attention_operands.cuh"

inline u32 queries_place() { return shared_address(shared_memory); }

#if __CUDA_ARCH__ >= 800
/// Two stages, which `cp.async` fills.
class Pipeline : protected OperandPlaces {
 public:
  explicit Pipeline(const OperandPlaces& places) : OperandPlaces(places) {}

#ifdef BATON_LINK
  /// A prologue computes the queries while the first keys are on their way.
  void load_queries() {}

  void start(Index key_tile) {
    copy_keys(key_tile, 0);
    Queries::for_each_chunk(tile.first_row, args.m, queries(), [&](int, u32 offset, const auto* query, int elements) {
      using Vector = Pack<config::ElementA, chunk>;
      shared_at<Vector>(queries_place() + offset) =
          elements > 0 ? computed_link<config::ElementA, chunk>(args, query) : Vector{};
    });
  }
#else
  void load_queries() { copy<Queries>(queries_place(), tile.first_row, args.m, queries()); }
  void start(Index key_tile) { copy_keys(key_tile, 0); }
#endif

  void acquire(Index key_tile, bool has_next) {
    stage_ ^= 1;
    cp_async_wait<0>();
    __syncthreads();
    if (has_next) copy_keys(key_tile + 1, stage_ ^ 1);
  }

 protected:
  u32 keys_place() const { return keys_in(stage_); }
  u32 values_place() const { return keys_place() + Keys::bytes; }

 private:
  static u32 keys_in(u32 stage) { return queries_place() + Queries::bytes + stage * (Keys::bytes + Values::bytes); }

  template <class Tile>
  static void copy(u32 place, Index first, Index count, const auto& address_of) {
    Tile::for_each_chunk(first, count, address_of, [&](int, u32 offset, const void* source, int elements) {
      cp_async(place + offset, source, elements * element_bytes);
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
/// Turing's has one stage, and the next waits in registers.
class Pipeline : protected OperandPlaces {
 public:
  explicit Pipeline(const OperandPlaces& places) : OperandPlaces(places) {}

  void load_queries() { queries_.load(tile.first_row, args.m, queries()); }

  void start(Index key_tile) {
    load_keys(key_tile);
    queries_.store(queries_place());
  }

  void acquire(Index key_tile, bool has_next) {
    __syncthreads();
    keys_.store(keys_place());
    values_.store(values_place());
    __syncthreads();
    if (has_next) load_keys(key_tile + 1);
  }

 protected:
  static u32 keys_place() { return queries_place() + Queries::bytes; }
  static u32 values_place() { return keys_place() + Keys::bytes; }

 private:
  /// A thread's share of a tile.
  template <class Tile>
  struct InRegisters {
    Chunk chunks[Tile::chunks_of_thread];

    void load(Index first, Index count, const auto& address_of) {
      Tile::for_each_chunk(first, count, address_of, [&](int i, u32, const void* source, int elements) {
        chunks[i] = Tile::has_whole_chunks ? load_chunk(source, IsPresent{elements > 0})
                                           : load_chunk(source, elements * element_bytes);
      });
    }

    void store(u32 place) const {
      Tile::for_each_offset([&](int i, u32 offset) { shared_at<Chunk>(place + offset) = chunks[i]; });
    }
  };

  void load_keys(Index key_tile) {
    keys_.load(key_tile * config::tile_n, args.n, keys());
    values_.load(key_tile * config::tile_n, args.n, values());
  }

  InRegisters<Queries> queries_;
  InRegisters<Keys> keys_;
  InRegisters<Values> values_;
};
#endif
