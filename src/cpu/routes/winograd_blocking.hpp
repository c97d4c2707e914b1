// How a Winograd convolution is cut into tasks for threads and blocks for caches, and how long it then takes.
#pragma once

#include "cpu/routes/blocking.hpp"

namespace baton::cpu {

/// A task is one of `tile_parts` parts of the tiles, by one of `panel_parts` parts of the panels of filters.
struct WinogradBlocking {
  static constexpr int64_t tile_pixels = 16;
  static constexpr int64_t max_tiles = table_size / tile_pixels;  ///< In a task.
  static constexpr int64_t least_channels = 16;

  Dims grid;  ///< Of the tiles: [n, down, across].
  int64_t channels;
  int64_t filters;
  int64_t panel_columns;
  int64_t channel_blocks;
  int64_t tile_parts = 1;
  int64_t panel_parts = 1;
  double cycles = std::numeric_limits<double>::infinity();

  int64_t tiles() const { return element_count(grid); }
  int64_t panels() const { return ceil_div(filters, panel_columns); }
  int64_t block_channels() const { return ceil_div(channels, channel_blocks); }

  /// The extra cache line, here and below, keeps the planes from falling on the same sets of the cache.
  int64_t channel_pitch() const { return round_up(channels, chunk) + chunk; }
  int64_t filter_plane() const { return block_channels() * panel_columns + chunk; }
};

WinogradBlocking choose_winograd_blocking(const Machine& machine, const Problem& problem, int threads);

}  // namespace baton::cpu
