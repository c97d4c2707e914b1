#include "cpu/routes/winograd_blocking.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/routes/epilogue.hpp"

namespace baton::cpu {
namespace {

double winograd_cycles(const Machine& machine, const Problem& problem, const WinogradBlocking& blocking, int threads) {
  // For a vector of channels or filters. Measured on Zen 5.
  constexpr double tile_cycles = 55;
  constexpr double filter_cycles = 28;
  constexpr double sums_cycles = 70;
  const Arithmetic arithmetic = widening_arithmetic(machine, DType::f32);
  const int64_t lanes = machine.kernels->lanes(DType::f32);
  const int64_t tiles = ceil_div(blocking.tiles(), blocking.tile_parts);
  const int64_t columns = std::min(blocking.filters, blocking.panel_columns);
  const double slowdown = std::sqrt(2 / machine.multiply_adds_per_cycle);

  const double transforms =
      real(ceil_div(columns, lanes)) * (real(blocking.channels) * filter_cycles + real(tiles) * sums_cycles);
  const double products = real(Winograd::planes * blocking.channel_blocks) *
                          (60 + kernel_cycles(machine, arithmetic, {tiles, columns}, {1, blocking.block_channels()}));
  // The fewer the channels, the less evenly they share a sum, and the more tiles of typical data fail the check.
  const double failing_share = std::min(1.0, 8 / real(blocking.channels));
  const double redoing =
      failing_share * kernel_cycles(machine, arithmetic, {4 * tiles, columns}, {9, blocking.channels});
  const double task =
      real(tiles * ceil_div(blocking.channels, lanes)) * tile_cycles * slowdown +
      real(ceil_div(blocking.panels(), blocking.panel_parts)) * (transforms * slowdown + products + redoing);
  const double rounds = real(ceil_div(blocking.tile_parts * blocking.panel_parts, threads)) + (threads > 1 ? 0.03 : 0);
  const double bytes = size_of(DType::f32) * (real(blocking.tile_parts * 9 * blocking.channels * blocking.filters) +
                                              real(4 * blocking.tiles() * (blocking.channels + blocking.filters)));
  return overlapped(rounds * task + real(element_count(problem.shape)) * epilogue_cycles(machine, problem) / threads,
                    traffic_cycles(machine, bytes, threads));
}

}  // namespace

WinogradBlocking choose_winograd_blocking(const Machine& machine, const Problem& problem, int threads) {
  const Dims& shape = problem.shape;
  const int64_t channels = problem.as<Conv>()->filter.shape.back();
  // The transformed filters of a block take up to a third of L2, and the tiles most of the rest.
  const int64_t deepest = std::clamp<int64_t>(machine.l2_bytes / 3 / (Winograd::planes * machine.kernels->panel_bytes),
                                              WinogradBlocking::least_channels, 128);
  // Summing in two blocks rounds less, which lets more tiles pass the check. Very shallow blocks would be slow.
  const int64_t fewest_blocks = channels >= 48 ? 2 : 1;
  WinogradBlocking blocking{{shape[0], ceil_div(shape[1], 2), ceil_div(shape[2], 2)},
                            channels,
                            shape.back(),
                            machine.kernels->panel_columns(DType::f32),
                            std::max(ceil_div(channels, deepest), fewest_blocks)};
  const int64_t tile_bytes =
      Winograd::planes * (blocking.channel_pitch() + blocking.panel_columns) * size_of(DType::f32);
  // Fewer tiles than this would not repay the filters' transform, even though they overflow L2.
  constexpr int64_t least_tiles = 50;
  const int64_t fitting =
      std::clamp<int64_t>(machine.l2_bytes * 5 / 8 / tile_bytes, least_tiles, WinogradBlocking::max_tiles);
  const int64_t fewest = ceil_div(blocking.tiles(), fitting);
  WinogradBlocking best = blocking;
  for (; blocking.panel_parts <= std::min<int64_t>(blocking.panels(), threads); blocking.panel_parts *= 2) {
    const int64_t even = round_up(fewest, ceil_div(threads, blocking.panel_parts));
    for (const int64_t parts : {fewest, even, 2 * even}) {
      blocking.tile_parts = std::min(parts, blocking.tiles());
      blocking.cycles = winograd_cycles(machine, problem, blocking, threads);
      if (blocking.cycles < best.cycles) best = blocking;
      if (threads == 1) break;
    }
  }
  return best;
}

}  // namespace baton::cpu
