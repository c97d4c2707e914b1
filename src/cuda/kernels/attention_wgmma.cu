// Flash attention on Hopper, in the manner of FlashAttention-3: a persistent, warp-specialised kernel. Producer warps
// load with TMA, and each consumer warpgroup takes 64 of a tile's queries through all its key tiles with WGMMA.
//
// The softmax takes about as long as the two products, so it is hidden twice over. In each step a warpgroup starts the
// product of the queries with one key tile and that of the previous weights with their values, and starts the softmax
// of the first while the second runs. And the warpgroups ping-pong: they start their products in turn, so that one
// multiplies while the others take exponentials. The steps run on from one query tile into the next, whose first
// softmax hides the last product of the tile before.
//
// The trap: if any instruction touches a register of a WGMMA that is in flight, the assembler makes all of them wait
// for each other. It says "Performance Loss" in its log, which a test looks for.
#include "attention_scores.cuh"
#include "attention_wgmma_producer.cuh"
#include "online_softmax.cuh"
#include "warp_mma.cuh"

constexpr int consumers = block_rows / 64;
constexpr int consumer_warps = consumers * 4;

/// One WGMMA takes 16 elements of the inner axis.
constexpr int query_slices = ceil_div(config::key_size, 16);
constexpr int key_slices = config::tile_n / 16;
constexpr int value_slices = ceil_div(config::value_size, 16);

/// A warp's part of a WGMMA's accumulators lies as that of a row of warp-level products.
using Scores = WarpAccumulators<1, key_slices>;
using WeightedValues = WarpAccumulators<1, value_slices>;

/// Keeps the compiler from moving arithmetic on these across the WGMMA fence or wait that comes next to it.
template <int across>
void fence_registers(WarpAccumulators<1, across>& values) {
#pragma unroll
  for (int i = 0; i < across * 8; ++i) asm volatile("" : "+f"(values.accum[0][i / 4][i % 4])::"memory");
}

/// Each lane of a quad has one word of each of four chunks, and ends with all four words of one.
inline void transpose_over_quad(Lanes<u32, 4>& words) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_high = (lane_id() & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const u32 received = __shfl_xor_sync(full_mask, is_high ? words[low] : words[low + bit], bit);
      words[low + bit] = is_high ? words[low + bit] : received;
      words[low] = is_high ? received : words[low];
    }
  }
}

class Consumer {
 public:
  Consumer(const Arguments& args, int warp) : args_(args), turns_{warp / 4}, row_(warp * 16) {}

  void run() {
    turns_.start();
    wait_for_work();
    start_tile();
    multiply_keys();
    turns_.pass();
    wgmma_wait<0>();
    take_softmax();
    round_weights();

    bool accumulates = false;
    WorkPipeline finished;
    SoftmaxRow finished_rows[2];
#pragma unroll 1
    while (true) {
      const bool ends_tile = ++key_tile_ == visited_.end;
      if (ends_tile) {
        finished = works_;
        finished_rows[0] = softmax_.whole_row(0);
        finished_rows[1] = softmax_.whole_row(1);
        works_.advance();
        if (!wait_for_work()) break;
        start_tile();
      }
      multiply_keys();
      multiply_values(accumulates);
      turns_.pass();
      wgmma_wait<1>();
      const bool needs_rescaling = take_softmax();
      wait_for_values();
      if (ends_tile) {
        write_tile(finished, finished_rows);
      } else if (needs_rescaling) {
        softmax_.rescale(weighted_values_);
      }
      accumulates = !ends_tile;
      round_weights();
    }

    turns_.take();
    multiply_values(accumulates);
    turns_.pass();
    wait_for_values();
    write_tile(finished, finished_rows);
    turns_.finish();
  }

 private:
  /// False if there is no more work.
  bool wait_for_work() {
    works_.wait_until_full();
    const TileRange& visited = work_in(works_).keys.visited;
    visited_ = {as_uniform(visited.begin), as_uniform(visited.end)};
    return visited_.end != 0;
  }

  void start_tile() {
    const KeyTiles& keys = work_in(works_).keys;
    unmasked_ = {as_uniform(keys.unmasked.begin), as_uniform(keys.unmasked.end)};
    scale_ = keys.scale;
    has_mask_bits_ = as_uniform(keys.has_mask_bits) != 0;
    key_tile_ = visited_.begin;
    softmax_ = {};
    queries_.wait_until_full();
    if constexpr (config::holds_queries) {
#pragma unroll
      for (int slice = 0; slice < query_slices; ++slice) {
        const u32 offset = Queries::offset_of(row_ + lane_id() % 16, slice * 16 + lane_id() / 16 * 8);
        held_queries_[slice] = ldmatrix(queries_.memory() + Queries::swizzled(offset));
      }
    }
  }

  /// A fragment in registers, or a descriptor.
  auto query_operand(int slice) const {
    if constexpr (config::holds_queries) {
      return held_queries_[slice];
    } else {
      return Queries::descriptor(queries_.memory() + Queries::offset_of(turns_.warpgroup * 64, 0)) +
             Queries::offset_of(0, slice * 16) / 16;
    }
  }

  /// Takes the turn.
  void multiply_keys() {
    const u64 keys = Keys::descriptor(keys_.memory());
    keys_.wait_until_full();
    turns_.take();
    fence_registers(scores_);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < query_slices; ++slice)
      wgmma_scores(scores_.accum[0][0], query_operand(slice), keys + Keys::offset_of(0, slice * 16) / 16, slice > 0);
    wgmma_commit();
  }

  void multiply_values(bool accumulates) {
    const u64 values = Values::descriptor(values_.memory());
    values_.wait_until_full();
    fence_registers(weighted_values_);
    wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < key_slices; ++slice) {
      wgmma_values(weighted_values_.accum[0][0], weights_[slice], values + Values::offset_of(slice * 16, 0) / 16,
                   accumulates || slice > 0);
    }
    wgmma_commit();
  }

  /// The product with the keys has ended. Returns whether the weighted values need rescaling.
  bool take_softmax() {
    fence_registers(scores_);
    keys_.release();
    keys_.advance();
    if (key_tile_ == (config::holds_queries ? visited_.begin : visited_.end - 1)) {
      queries_.release();
      queries_.advance();
    }

    const QueryTile& tile = work_in(works_).tile;
    const Point corner{tile.batch, tile.first_row + row_, key_tile_ * config::tile_n};
    const ScorePath path{unmasked_.contains(key_tile_), has_mask_bits_};
    path.apply(args_, corner, scores_, [&] { apply_to_scores<Score>(args_, corner, scores_); });
    const bool needs_rescaling = softmax_.update(scores_, path.is_general() ? 1 : scale_);
    fence_registers(scores_);
    return needs_rescaling;
  }

  void wait_for_values() {
    wgmma_wait<0>();
    fence_registers(weighted_values_);
    values_.release();
    values_.advance();
  }

  void round_weights() {
#pragma unroll
    for (int slice = 0; slice < key_slices; ++slice) {
      weights_[slice] = scores_.as_fragment<config::ElementA>(0, slice);
#pragma unroll
      for (int i = 0; i < 4; ++i) asm volatile("" : "+r"(weights_[slice][i])::"memory");
    }
  }

  /// Evaluates the outputs where the accumulators are, two columns at a time.
  void write_tile(const WorkPipeline& works, const SoftmaxRow (&rows)[2]) const {
    const QueryTile tile = work_in(works).tile;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Point start{tile.output_batch(args_), tile.first_row + row_ + WeightedValues::row_of(i)};
      write_row(i, start, finish_row(args_, rows[i], 1, start, lane_id() % 4 == 0));
    }
    works.empty().arrive();
  }

  void write_row(int i, Point start, f32 factor) const {
    const bool is_row = start[1] < args_.m;
    // A row past the end is computed as the last one, and not stored.
    const auto at = [&](int column) { return Point{start[0], smaller(start[1], args_.m - 1), column}; };
    const auto evaluate = [&](int j) {
      const int column = WeightedValues::column_of(j);
      const Lanes<f32, 2> results{weighted_values_.at(i, j) * factor, weighted_values_.at(i, j + 1) * factor};
      return Outputs::evaluate(args_, at(column), Outputs::read(args_, at(column), config::value_size - column),
                               results);
    };
#if BATON_STORES_CHUNKS
    // A quad's pairs would fill half a sector, so they are exchanged, and each lane stores 16 bytes.
    constexpr int chunks = config::value_size / 8;
#pragma unroll
    for (int first = 0; first < chunks; first += 4) {
      Lanes<u32, 4> words{};
#pragma unroll
      for (int chunk = first; chunk < smaller(first + 4, chunks); ++chunk)
        words[chunk - first] = evaluate(chunk * 2).output0.words[0];
      transpose_over_quad(words);
      const int own = first + lane_id() % 4;
      if (is_row && own < chunks) *reinterpret_cast<Lanes<u32, 4>*>(Outputs::output0(args_, at(own * 8))) = words;
    }
#else
#pragma unroll
    for (int j = 0; j < WeightedValues::lane_columns; j += 2) {
      const int column = WeightedValues::column_of(j);
      if (is_row && column < config::value_size)
        Outputs::write(args_, at(column), config::value_size - column, evaluate(j));
    }
#endif
  }

  const Arguments& args_;
  PingPong<consumers, 1> turns_;
  int row_;  ///< Of the block's rows, the first of this warp's 16.

  WorkPipeline works_;
  QueryPipeline queries_;
  KeyPipeline keys_;
  ValuePipeline values_;

  TileRange visited_, unmasked_;
  Index key_tile_;
  f32 scale_;
  bool has_mask_bits_;

  Lanes<u32, 4> held_queries_[query_slices];  ///< With `holds_queries`. Their stage is then free for the next tile's.
  Scores scores_;
  Lanes<u32, 4> weights_[key_slices];  ///< Of the previous key tile.
  WeightedValues weighted_values_;
  static_assert(!config::bounds_sums);
  OnlineSoftmax<Scores, true> softmax_;
};

extern "C" __global__ void __launch_bounds__(config::threads, 1)
    attention_wgmma(const __grid_constant__ Arguments args) {
  const int warp = warp_id();
  if (warp == 0 && elect_one()) WorkPipeline::init(1, work_readers);
  if (warp == 1 && elect_one()) QueryPipeline::init(1, consumer_warps);
  if (warp == 2 && elect_one()) KeyPipeline::init(1, consumer_warps);
  if (warp == 3 && elect_one()) ValuePipeline::init(1, consumer_warps);
  if (warp == 4 && elect_one()) {
    prefetch_tensor_map(args.query_map);
    prefetch_tensor_map(args.key_map);
    prefetch_tensor_map(args.value_map);
  }
  __syncthreads();
  if constexpr (config::cluster > 1) cluster_arrive(), cluster_wait();
  pdl_wait();

  if (warp < consumer_warps) {
    if constexpr (consumers > 1) setmaxnreg_inc<consumers == 2 ? 240 : 160>();
    Consumer{args, warp}.run();
  } else {
    if constexpr (consumers > 1) setmaxnreg_dec<consumers == 2 ? 24 : 32>();
    if (warp == consumer_warps) schedule_and_load_keys(args);
    if (warp == consumer_warps + 1) load_values(args);
  }
}
