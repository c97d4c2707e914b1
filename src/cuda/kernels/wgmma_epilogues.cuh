// The two epilogues of wgmma.cu. An Epilogue is constructed before its tile's main loop, so that its own loads, such as
// a bias, overlap that loop.
#pragma once

#include "epilogue.cuh"
#include "wgmma_loaders.cuh"

constexpr int tile_consumers = config::is_ping_pong ? 1 : config::consumers;
constexpr int row_blocks = config::tile_m / 64 / tile_consumers;

/// WGMMA's layout: a warp holds 16 of each block of 64 rows. A lane holds two of each 8 columns, in two rows 8 apart.
using Accumulators = Accumulator[row_blocks][config::tile_n / 2];

/// The row of the tile at which this warp's part of its first block starts.
inline int first_row_of_warp() { return warp_id() / 4 % tile_consumers * row_blocks * 64 + warp_id() % 4 * 16; }

/// Each consumer warp has an mbarrier for its epilogue.
inline Mbarrier epilogue_barrier(int warp) {
  return {shared_address(shared_memory) + config::barriers_offset + (2 * config::stages + warp) * 8};
}

#if BATON_PERSISTENT
/// The persistent kernel's epilogue, for one output with contiguous columns. Each warp evaluates the epilogue in
/// registers, one TMA box of 16 rows at a time. It leaves the box in one of its store stages in shared memory, from
/// where TMA stores it during the next tile's main loop. A residual with the output's layout is loaded by TMA into the
/// same stages beforehand. If there are two sets of them, it arrives a whole tile ahead.
///
/// The fence in front of a store waits for the next box's loads, so a tile of bytes is stored at once. Its boxes may
/// then have twice as many columns as the registers have inputs for, and are evaluated in two parts.
class Epilogue {
 public:
  /// `turn` counts the tiles that this warp has written.
  Epilogue(const Arguments& args, const Tile& tile, u32 turn) : args_(args), tile_(tile), turn_(turn) {
    if (config::stage_sets == 1 || turn == 0) load_residual(tile, turn);
    read(0, next_);
  }

  void write(const Accumulators& accum) {
    if constexpr (BATON_TMA_RESIDUAL) epilogue_barrier(warp_).wait(turn_ % 2);
    if constexpr (config::stage_sets > 1) {
      __syncwarp();
      const Index next = tile_number(config::is_ping_pong ? 2 * (turn_ + 1) + warp_ / 4 : turn_ + 1);
      if (next < args_.tiles) load_residual(own_tile(args_, next), turn_ + 1);
    }
    // A long epilogue, unrolled over the whole tile, would not fit the instruction cache.
#pragma unroll(config::unrolls_boxes ? parts : 1)
    for (int part = 0; part < parts; ++part) {
      Accumulator results[part_elements];
      take_part(accum, part, results);
      PartInputs inputs = next_;
      if constexpr (reads_early) read_after(part);
      if (!config::drains_at_once || part == 0) {
        constexpr int pending = config::drains_at_once ? 0 : config::store_stages - 1;
        if (BATON_TMA_STORE && !BATON_TMA_RESIDUAL && lane_id() == 0) tma_store_wait<pending>();
        __syncwarp();
      }
#if BATON_TMA_RESIDUAL
      load_vectors(part, [&](int vector) -> auto& { return inputs.vectors[vector].supplied; });
#endif
      Outputs::Values values[vectors];
#pragma unroll
      for (int vector = 0; vector < vectors; ++vector) {
        values[vector] = Outputs::evaluate(args_, target_of(part, vector).point, inputs.vectors[vector],
                                           results_of(results, vector));
      }
      if constexpr (!reads_early) read_after(part);
      store_vectors(part, values);
      if constexpr (!config::drains_at_once) drain<1>(part);
    }
    if constexpr (config::drains_at_once) drain<boxes>(0);
  }

  /// Shared memory must outlast the stores that read it.
  static void close() {
    if (lane_id() == 0) tma_store_wait<0>();
  }

 private:
  using Element = Unsigned<sizeof(config::Output)>;

  static constexpr int row_bytes = config::box_columns * sizeof(Element);
  static constexpr int box_bytes = 16 * row_bytes;
  static constexpr int boxes = row_blocks * config::tile_n / config::box_columns;
  static constexpr int part_columns = smaller(config::box_columns, 64);
  static constexpr int parts_in_box = config::box_columns / part_columns;
  static constexpr int parts = boxes * parts_in_box;
  static constexpr int part_elements = part_columns / 2;  // Of a lane.
  static constexpr int width = Outputs::width;  // A pair of columns, or more if the loader of `b` interleaves them.
  static constexpr int vectors = part_elements / width;

  /// Whether the next part's inputs load while this one's are in use. Quantised layers have too many for the registers.
  static constexpr bool reads_early = width == 2;

  struct PartInputs {
    Outputs::Inputs vectors[Epilogue::vectors];
  };

  /// Boxes and parts go down before they go across, so that what depends on the column alone is read once.
  static int block_of(int box) { return box % row_blocks; }
  static int column_of_box(int box) { return box / row_blocks * config::box_columns; }

  static int box_of(int part) { return part / row_blocks / parts_in_box * row_blocks + part % row_blocks; }

  /// Within a box.
  static int column_of_part(int part) { return part / row_blocks % parts_in_box * part_columns; }
  static int row_of(int vector) { return vector % 2 * 8 + lane_id() / 4; }
  static int column_of(int part, int vector) { return column_of_part(part) + (vector / 2 * 4 + lane_id() % 4) * width; }

  static Lanes<Accumulator, width> results_of(const Accumulator (&part)[part_elements], int vector) {
    Lanes<Accumulator, width> results;
#pragma unroll
    for (int i = 0; i < width; ++i) results[i] = part[vector / 2 * 2 * width + i / 2 * 4 + vector % 2 * 2 + i % 2];
    return results;
  }

  /// TMA's swizzle for rows of this length.
  static u32 offset_of(u32 row, u32 column) {
    return row * row_bytes + (column * sizeof(Element) ^ row * row_bytes / 128 % (row_bytes / 16) * 16);
  }

  u8* slot(int box, u32 turn) const {
    const int set = warp_ * config::stage_sets + turn % config::stage_sets;
    return shared_memory + config::epilogue_offset +
           (set * config::store_stages + box % config::store_stages) * box_bytes;
  }
  u8* slot(int box) const { return slot(box, turn_); }

  u8* place_of(int part, int vector) const {
    return slot(box_of(part)) + offset_of(row_of(vector), column_of(part, vector));
  }

  /// Four pairs of 16-bit elements, from `pair` on, move as four matrices.
  u32 matrices_of(int box, int pair) const {
    return shared_address(slot(box)) + offset_of(lane_id() % 16, pair * 4 + lane_id() / 16 * 8);
  }

  void load_vectors(int part, const auto& pack_of) const {
#pragma unroll
    for (int vector = 0; vector < vectors; vector += sizeof(Element) == 2 ? 4 : 1) {
      if constexpr (sizeof(Element) == 2) {
        const Lanes<u32, 4> words = ldmatrix(matrices_of(part, vector));
#pragma unroll
        for (int i = 0; i < 4; ++i) pack_of(vector + i).words[0] = words[i];
      } else {
        pack_of(vector) = pack_of(vector).load(place_of(part, vector));
      }
    }
  }

  void store_vectors(int part, const Outputs::Values (&values)[vectors]) const {
#pragma unroll
    for (int vector = 0; vector < vectors; vector += sizeof(Element) == 2 ? 4 : 1) {
      if constexpr (sizeof(Element) == 2) {
        const auto word = [&](int i) { return values[vector + i].output0.words[0]; };
        stmatrix(matrices_of(part, vector), {word(0), word(1), word(2), word(3)});
      } else {
        values[vector].output0.store(place_of(part, vector));
      }
    }
  }

  /// Registers can't be indexed at run time, so each part has a branch that copies its own.
  static void take_part(const Accumulators& accum, int part, Accumulator (&results)[part_elements]) {
#pragma unroll
    for (int each = 0; each < parts; ++each) {
      if (each != part) continue;
      const int box = box_of(each);
#pragma unroll
      for (int i = 0; i < part_elements; ++i)
        results[i] = accum[block_of(box)][(column_of_box(box) + column_of_part(each)) / 2 + i];
      if constexpr (!config::unrolls_boxes) fence_accumulators(results);
    }
  }

  Index first_row(const Tile& tile, int box) const { return tile.row + row_in_tile_ + block_of(box) * 64; }
  Index first_row(int box) const { return first_row(tile_, box); }
  Index first_column(int box) const { return tile_.column + column_of_box(box); }
  Box box_at(const Tile& tile, int box) const {
    return output_box(args_, tile.batch, first_row(tile, box), tile.column + column_of_box(box));
  }

  /// A vector outside the output is clamped to one inside, so that its loads are safe. It is never stored.
  Target target_of(int part, int vector) const {
    const int box = box_of(part);
    const Index column = smaller(first_column(box) + column_of(part, vector), (args_.n - 1) & -width);
    const Index row = output_row(args_, first_row(box) + row_of(vector));
    return {output_point(args_, tile_, row, column), args_.n - column};
  }

  void read(int part, PartInputs& inputs) const {
#pragma unroll
    for (int vector = 0; vector < vectors; ++vector) {
      const Target target = target_of(part, vector);
      inputs.vectors[vector] = Outputs::read(args_, target.point, target.count);
    }
  }

  void read_after(int part) {
    if (part + 1 < parts && (!Outputs::reads_by_column || (part + 1) % row_blocks == 0)) read(part + 1, next_);
  }

  void load_residual(const Tile& tile, u32 turn) const {
#if BATON_TMA_RESIDUAL
    if (lane_id() != 0) return;
    tma_store_wait<0>();
    const Mbarrier arrived = epilogue_barrier(warp_);
    arrived.arrive_expect_tx(boxes * box_bytes);
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      const u32 destination = shared_address(slot(box, turn));
      if (args_.streams_outputs != 0) {
        tma_load<false, true>(destination, arrived, args_.input_map, box_at(tile, box));
      } else {
        tma_load<false, false>(destination, arrived, args_.input_map, box_at(tile, box));
      }
    }
#endif
  }

#if BATON_TMA_STORE
  template <int count>
  void drain(int first) const {
    fence_proxy_async();
    __syncwarp();
    if (lane_id() != 0) return;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const int box = first + i;
      if (args_.streams_outputs != 0) {
        tma_store<true>(shared_address(slot(box)), args_.output_map, box_at(tile_, box));
      } else {
        tma_store<false>(shared_address(slot(box)), args_.output_map, box_at(tile_, box));
      }
    }
  }
#else
  /// TMA can't store rows that are not aligned to 16 bytes, so the lanes store neighbouring elements themselves.
  template <int count>
  void drain(int box) const {
    static_assert(count == 1);
    __syncwarp();
    constexpr int lanes_across = smaller(config::box_columns, warp_size);
#pragma unroll
    for (int across = 0; across < config::box_columns; across += lanes_across) {
      const int column = across + lane_id() % lanes_across;
      if (first_column(box) + column >= args_.n) continue;
#pragma unroll 8
      for (int down = 0; down < 16; down += warp_size / lanes_across) {
        const int row = down + lane_id() / lanes_across;
        const Point at = output_point(args_, tile_, first_row(box) + row, first_column(box) + column);
        const Element element = *reinterpret_cast<const Element*>(slot(box) + offset_of(row, column));
        if (at[1] < args_.m) *reinterpret_cast<Element*>(Outputs::output0(args_, at)) = element;
      }
    }
  }
#endif

  const Arguments& args_;
  Tile tile_;
  u32 turn_;
  int warp_ = warp_id();
  int row_in_tile_ = first_row_of_warp();
  PartInputs next_;
};
#else
/// The general epilogue, for a block with one tile and any outputs. With cluster split-K, each block of the cluster
/// finishes some of the tile's rows, and the others send it their partial sums through distributed shared memory.
class Epilogue {
 public:
  Epilogue(const Arguments& args, const Tile& tile, u32 /*turn*/) : epilogue_(args, Locate{args, tile}) {
    if (config::cluster_split_k > 1 && threadIdx.x == 0) {
      epilogue_barrier(0).arrive_expect_tx((config::cluster_split_k - 1) * bytes_finished_by(cluster_rank()));
    }
  }

  void write(const Accumulators& accum) {
    deposit(accum);
    if constexpr (config::cluster_split_k > 1) exchange();
    epilogue_.write(tile_accum());
  }

  /// Shared memory must outlast the copies that read it.
  static void close() {
    if constexpr (config::cluster_split_k > 1) cluster_wait();
  }

 private:
  static constexpr int threads = config::consumers * warpgroup_size;
  static constexpr int own_rows = ceil_div(config::loaded_rows, config::cluster_split_k);

  struct Locate {
    const Arguments& args;
    Tile tile;

    Target operator()(int own_row, int column) const {
      const int row = cluster_rank() % config::cluster_split_k * own_rows + own_row;
      const bool is_inside = row < config::loaded_rows && tile.row + row < args.m;
      return {output_point(args, tile, tile.row + row, tile.column + column),
              is_inside ? args.n - tile.column - column : 0};
    }
  };

  using Shared =
      TileEpilogue<own_rows, config::tile_n, threads, config::cluster_split_k, Locate, config::has_transposed_outputs>;
  static_assert(config::epilogue_offset + Shared::bytes <= config::barriers_offset);

  /// The partial sums to send reuse the pipeline's stages. Those to finish lie beyond the stages, because other blocks
  /// write them while this one may still multiply. Without cluster split-K they too reuse the stages.
  static Accumulator* outgoing_accum() { return reinterpret_cast<Accumulator*>(shared_memory); }
  static Accumulator* tile_accum() { return reinterpret_cast<Accumulator*>(shared_memory + config::epilogue_offset); }

  static int bytes_finished_by(int rank) {
    return max(smaller(own_rows, config::loaded_rows - rank * own_rows), 0) * Shared::pitch * sizeof(Accumulator);
  }

  static void deposit(const Accumulators& accum) {
    // Another warp may still be reading the stages.
    named_barrier_sync(1, threads);
#pragma unroll
    for (int i = 0; i < row_blocks * 2; ++i) {
      const int row = first_row_of_warp() + i / 2 * 64 + i % 2 * 8 + lane_id() / 4;
      if (row >= config::loaded_rows) continue;
      Accumulator* const rows =
          config::cluster_split_k > 1 && row / own_rows != cluster_rank() ? outgoing_accum() : tile_accum();
#pragma unroll
      for (int j = 0; j < config::tile_n / 8; ++j) {
        const Accumulator* const pair = accum[i / 2] + j * 4 + i % 2 * 2;
        Shared::deposit(rows, row, j * 8 + lane_id() % 4 * 2, pair[0], pair[1]);
      }
    }
    if constexpr (config::cluster_split_k > 1) fence_proxy_async();
    named_barrier_sync(1, threads);
  }

  /// A copy between blocks has a high fixed cost, so each block gets all its rows in one.
  static void exchange() {
    const int rank = threadIdx.x;
    if (rank < config::cluster_split_k && rank != cluster_rank() && bytes_finished_by(rank) > 0) {
      copy_to_block(rank, shared_address(tile_accum() + Shared::offset_of(cluster_rank(), 0, 0)), epilogue_barrier(0),
                    shared_address(outgoing_accum() + Shared::offset_of(rank, 0, 0)), bytes_finished_by(rank));
    }
    epilogue_barrier(0).wait(0);
    cluster_arrive();
  }

  Shared epilogue_;
};
#endif
