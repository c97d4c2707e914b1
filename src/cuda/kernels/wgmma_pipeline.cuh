// The pipeline through which wgmma.cu's producers feed its consumers: a circular buffer of stages in shared memory,
// each with a `full` and an `empty` mbarrier.
#pragma once

#include "tiles.cuh"

#include "pipeline.cuh"

constexpr int k_tile_bytes = config::k_tile_bytes;
constexpr int stage_bytes = (config::a_rows_in_stage + config::taps_in_k_tile * config::tile_n) * k_tile_bytes;
constexpr int multicast_size = config::cluster_m * config::cluster_n;
constexpr int cluster_size = multicast_size * config::cluster_split_k;

inline int cluster_rank() { return blockIdx.x % cluster_size; }

/// The number of the cluster's tile that comes after `count` others.
inline Index tile_number(u32 count) { return blockIdx.x / cluster_size + count * (gridDim.x / cluster_size); }

inline Tile own_tile(const Arguments& args, Index number) {
  return tile_at<config::cluster_m, config::cluster_n, config::cluster_split_k>(args, number, cluster_rank());
}

using PipelineState = Pipeline<config::stages, stage_bytes, 0, config::barriers_offset, multicast_size>;
