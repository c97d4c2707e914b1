// The pipelines of attention_wgmma.cu, and the two warps that fill them with TMA. The first schedules the block's work,
// and loads the queries and keys. The second loads the values, which are needed later, so that neither waits for the
// other's stages.
#pragma once

#include "attention_tiles.cuh"
#include "pipeline.cuh"

/// `rows` queries, keys or values of `size` elements in shared memory. TMA swizzles rows of at most 128 bytes, so the
/// columns are cut into panels. It fills the columns past `size` with zeros.
template <int rows, int size, int panel_columns>
struct SwizzledTile {
  static constexpr int row_bytes = panel_columns * 2;
  static constexpr int panels = ceil_div(size, panel_columns);
  static constexpr int panel_bytes = rows * row_bytes;
  static constexpr int bytes = panels * panel_bytes;

  /// Of an element, before the swizzle.
  static constexpr u32 offset_of(u32 row, u32 column) {
    return column / panel_columns * panel_bytes + row * row_bytes + column % panel_columns * 2;
  }
  static u32 swizzled(u32 offset) { return offset ^ offset / 128 % (row_bytes / chunk_bytes) * chunk_bytes; }
  static u64 descriptor(u32 address) { return matrix_descriptor<row_bytes, rows>(address); }

  /// Fills the stage from row `box.y` on. Each of a cluster's `blocks` loads a share of the rows, for them all.
  template <int blocks>
  static void load(auto& pipeline, const TensorMap& map, Box box) {
    const int row = blockIdx.x % blocks * (rows / blocks);
    pipeline.wait_until_empty();
    if (elect_one()) {
      pipeline.full().arrive_expect_tx(bytes);
#pragma unroll
      for (int column = 0; column < size; column += panel_columns) {
        tma_load<(blocks > 1), false>(pipeline.memory() + offset_of(row, column), pipeline.full(), map,
                                      {column, box.y + row, box.z, box.w}, (1 << blocks) - 1);
      }
    }
    pipeline.advance();
  }

  template <int blocks>
  static void load_tiles(auto& pipeline, const TensorMap& map, Box box, TileRange tiles) {
#pragma unroll 1
    for (box.y = tiles.begin * rows; box.y < tiles.end * rows; box.y += rows) load<blocks>(pipeline, map, box);
  }
};

/// The blocks of a cluster share a tile's rows, and so need the same keys.
constexpr int block_rows = config::tile_m / config::cluster;
using Queries = SwizzledTile<block_rows, config::key_size, config::key_panel_columns>;
using Keys = SwizzledTile<config::tile_n, config::key_size, config::key_panel_columns>;
using Values = SwizzledTile<config::tile_n, config::value_size, config::value_panel_columns>;

/// What the scheduler tells the other warps. After the last comes one that visits no tiles.
struct alignas(16) Work {
  QueryTile tile;
  KeyTiles keys;
};

/// A consumer holds two at the border between tiles, and the scheduler runs ahead of it.
constexpr int work_stages = 4;

using QueryPipeline = Pipeline<config::query_stages, Queries::bytes, 0, config::barriers_offset>;
using KeyPipeline =
    Pipeline<config::stages, Keys::bytes, QueryPipeline::stages_end, QueryPipeline::barriers_end, config::cluster>;
using ValuePipeline =
    Pipeline<config::stages, Values::bytes, KeyPipeline::stages_end, KeyPipeline::barriers_end, config::cluster>;
using WorkPipeline = Pipeline<work_stages, sizeof(Work), ValuePipeline::stages_end, ValuePipeline::barriers_end>;
static_assert(WorkPipeline::stages_end <= config::barriers_offset);
static_assert(WorkPipeline::barriers_end <= config::shared_bytes);

/// Tells the compiler that all lanes have the same value, so that what follows from it stays in uniform registers.
inline int as_uniform(Index value) { return __shfl_sync(full_mask, int(value), 0); }

/// Every lane reads the Work, so every lane releases it.
constexpr int work_readers = (block_rows / 16 + 1) * warp_size;

inline Work& work_in(const WorkPipeline& works) { return *reinterpret_cast<Work*>(shared_memory + works.offset()); }

/// Where `row` of `batch` lies in the tensor map `name`. Its two outer axes each stand for a run of the batch axes.
#define BATON_HEAD_BOX(name, batch, row)                                                \
  Box {                                                                                 \
    0, int(row), int(batch_position(batch, args.name##_z_inner, args.name##_z_extent)), \
        int(batch_position(batch, args.name##_w_inner, args.name##_w_extent))           \
  }

/// The number of the tile that this cluster takes in `round`, which counts from 0.
inline Index claim_tile(const Arguments& args, Index round) {
  const Index clusters = gridDim.x / config::cluster;
  const Index cluster = blockIdx.x / config::cluster;
#if BATON_DYNAMIC_SCHEDULE
  if (round == 0) return cluster;
  return clusters + as_uniform(lane_id() == 0 ? atomicAdd(args.claimed_tiles, 1) : 0);
#else
  // Every other round runs backwards, so that a block with a long tile gets a short one next.
  return round * clusters + (round % 2 == 0 ? cluster : clusters - 1 - cluster);
#endif
}

inline void schedule_and_load_keys(const Arguments& args) {
  WorkPipeline works;
  QueryPipeline queries;
  KeyPipeline keys;
#pragma unroll 1
  for (Index round = 0;; ++round, works.advance()) {
    const Index number = claim_tile(args, round);
    Work work{};
    if (number < args.tiles) {
      work.tile = query_tile_at(args, number);
      work.keys = key_tiles_of(args, work.tile);
      work.tile.first_row += blockIdx.x % config::cluster * block_rows;
    }
    works.wait_until_empty();
    if (elect_one()) {
      work_in(works) = work;
      works.full().arrive();
    }
    if (number >= args.tiles) break;
    Queries::load<1>(queries, args.query_map, BATON_HEAD_BOX(query, work.tile.batch, work.tile.first_row));
    Keys::load_tiles<config::cluster>(keys, args.key_map, BATON_HEAD_BOX(key, work.tile.batch, 0), work.keys.visited);
  }
  keys.drain();
}

inline void load_values(const Arguments& args) {
  ValuePipeline values;
#pragma unroll 1
  for (WorkPipeline works;; works.advance()) {
    works.wait_until_full();
    const Work& work = work_in(works);
    const TileRange tiles{as_uniform(work.keys.visited.begin), as_uniform(work.keys.visited.end)};
    if (tiles.end == 0) break;
    const Index batch = as_uniform(work.tile.batch);
    works.empty().arrive();
    Values::load_tiles<config::cluster>(values, args.value_map, BATON_HEAD_BOX(value, batch, 0), tiles);
  }
  values.drain();
}
