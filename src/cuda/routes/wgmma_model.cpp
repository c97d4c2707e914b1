// The cost model of the WGMMA kernel's variants.
#include <cmath>

#include "cuda/routes/wgmma.hpp"

namespace baton::cuda::wgmma {
namespace {

// A fit to about 2,000 of the benchmark's trials on an H200, whose times it gives to about 6%. Times are in cycles.
namespace fitted {
constexpr double cycle_rate = 1.58e9;

// The least time of a k-tile, what multicast adds to it, and how much longer fp8 makes its WGMMAs.
constexpr double least_k_tile = 148;
constexpr double multicast_k_tile = 12;
constexpr double fp8_share = 1.26;
constexpr double fp8_ping_pong_share = 3;  // Nothing multiplies while the one consumer adds a k-tile's sums.

// A k-tile of bf16x3, with one consumer and with two, from about 300 trials.
constexpr std::array bf16x3_k_tile{330.0, 540.0};
constexpr std::array bf16x3_column{8.7, 10.6};

// A load, and what a busy memory adds.
constexpr double load_latency = 1120;
constexpr double memory_latency = 1100;

// Each row of 128 bytes that a block asks for or receives.
constexpr double row_requested = 1.03;
constexpr double row_received = 1.49;
constexpr double row_straddling = 0.652;
constexpr double row_splitting_sectors = 2.47;
constexpr double row_in_window = 1.51;
constexpr double line_in_window = 3.11;
constexpr double short_row_in_halo = 3.5;

// The epilogue of a tile. Elements are counted for one thread.
constexpr double tile_written = 110;
constexpr double function_share = 0.954;
constexpr double box_stored = 104;
constexpr double box_row = 0.546;
constexpr double box_awaited = 69.1;
constexpr double element_stored = 16.2;
constexpr double element_shared = 28.1;
constexpr double element_sent = 34.6;
constexpr double sums_exchanged = 162;
constexpr double part_sent = 143;

// The launch, and what it adds if a block is alone on its multiprocessor, in a cluster, or a general form.
constexpr double launch = 1500;
constexpr double launch_alone = 908;
constexpr double launch_cluster = 113;
constexpr double stage_filled = 10.3;
constexpr double block_started = 323;
constexpr double general_start = 93.9;

// A late PDL trigger fills the gap between two kernels, but leaves the next one's blocks unevenly spread.
constexpr double late_gain = 2400;
constexpr double late_share = 0.06;

// Factors on a whole time. `crowding` is for clusters that must share multiprocessors.
constexpr double crowding = 1.35;
constexpr double memory_share = 1.16;
constexpr double general_share = 1.01;

// The share of the memory's time that partial sums take, which a Reduce finds in L2.
constexpr double cached_share = 0.4;
}  // namespace fitted

/// A smooth maximum, for activities that overlap, but not perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// A cluster must lie within one GPC of 16 or 18 multiprocessors, so large clusters can't use them all.
int64_t usable_multiprocessors(const Gpu& gpu, int cluster) {
  return cluster <= 2 ? gpu.multiprocessors : (gpu.multiprocessors - 12) / cluster * cluster;
}

double multiplying_cycles(const ProblemTraits& traits, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  if (traits.is_bf16x3) {
    const int second_consumer = tiling.tile_m > 64 ? 1 : 0;
    return fitted::bf16x3_k_tile[second_consumer] + tiling.tile_n * fitted::bf16x3_column[second_consumer];
  }
  // A narrow instruction waits for its operands from shared memory.
  const double instruction = std::max(tiling.tile_n / 2.0, 16 + tiling.tile_n / 4.0);
  const double share = !traits.is_fp8 ? 1 : variant.is_ping_pong ? fitted::fp8_ping_pong_share : fitted::fp8_share;
  return traits.taps_in_k_tile() * tiling.tile_m / 16.0 * instruction * share * traits.k_tile_bytes / k_tile_bytes;
}

double loading_cycles(const ProblemTraits& traits, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const auto row = [&](int source) {
    const bool is_k_major = source == 0 ? traits.a_is_k_major : traits.b_is_k_major;
    const double pieces = is_k_major || source == 0 ? 1 : 64.0 / block_lines(tiling.tile_n);
    const int alignment = traits.row_alignment[source];
    return pieces * fitted::row_requested + (1 - 1.0 * alignment / traits.k_tile_bytes) * fitted::row_straddling +
           (alignment < 32 ? fitted::row_splitting_sectors : 0);
  };
  const bool is_im2col = traits.is_windowed && !traits.halo;
  const double short_row = traits.k_tile_bytes < 64 ? fitted::short_row_in_halo : 0;
  const double window = is_im2col
                            ? fitted::row_in_window + fitted::line_in_window / static_cast<double>(traits.line_pixels)
                        : traits.halo ? short_row
                                      : 0;
  const double requesting = (row(0) + window) * a_rows_in_stage(traits, variant) / tiling.cluster_n +
                            row(1) * traits.taps_in_k_tile() * tiling.tile_n / tiling.cluster_m;
  return std::max(requesting,
                  fitted::row_received * rows_in_stage(traits, variant) * traits.k_tile_bytes / k_tile_bytes);
}

double epilogue_cycles(const ProblemTraits& traits, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const double elements = variant.loaded_rows * tiling.tile_n / 128.0;
  double cycles =
      fitted::tile_written + elements * traits.epilogue_instructions * fitted::function_share / tiling.cluster_split_k;
  if (tiling.cluster_split_k > 1) return cycles + fitted::sums_exchanged + elements * fitted::element_sent;
  if (variant.store_stages == 0) return cycles + elements * fitted::element_shared;
  if (!traits.has_tma_store) return cycles + elements * fitted::element_stored;
  const int boxes = variant.boxes_per_warp();
  const double rows = 1.0 * variant.loaded_rows * tiling.tile_n / variant.box_columns;
  return cycles + boxes * fitted::box_stored + (boxes - variant.store_stages) * fitted::box_awaited +
         rows * fitted::box_row;
}

}  // namespace

double predict(const Gpu& gpu, const ProblemTraits& traits, const Variant& variant, Form form) {
  const Tiling& tiling = variant.tiling;
  const bool shares_multiprocessor = resident_blocks(gpu, traits, variant) > 1;
  const int64_t blocks = tiling.clusters(traits.size) * tiling.cluster_size();
  const int64_t room = usable_multiprocessors(gpu, tiling.cluster_size());
  const bool is_crowded = shares_multiprocessor && blocks > room && blocks <= gpu.multiprocessors;
  const double waves = is_crowded ? fitted::crowding : static_cast<double>(ceil_div(blocks, room));
  const auto k_tiles = static_cast<double>(ceil_div(traits.k_tiles, tiling.split_k * tiling.cluster_split_k));
  const double streaming = traits.bytes / performance_of(gpu).bandwidth * fitted::cycle_rate * fitted::memory_share;

  // The pipeline hides the latency of loads, which grows as memory becomes the limit.
  const double multiplying = multiplying_cycles(traits, variant);
  const double loading = loading_cycles(traits, variant);
  const double pressure = std::min(1.0, streaming / (waves * k_tiles * std::max(multiplying, loading)));
  const double ahead = variant.stages - 0.5;
  const double refilled = std::max(0.0, 1 - variant.stages / (k_tiles * waves));
  const double waiting = refilled * (fitted::load_latency + pressure * fitted::memory_latency) / ahead;
  const double k_tile = overlapped({multiplying, loading, waiting, fitted::least_k_tile}) +
                        (tiling.cluster_m * tiling.cluster_n > 1 ? fitted::multicast_k_tile : 0);

  const double product = k_tiles * k_tile;
  const double writing = epilogue_cycles(traits, variant);
  const double between = variant.store_stages == 0 ? fitted::block_started : 0;
  const double later_tile =
      variant.is_ping_pong ? std::max(product, (product + writing) / 2) : product + writing + between;
  const double working = product + writing + (waves - 1) * later_tile;

  // A block that fits beside one of the previous kernel starts early, and prefetches its weights.
  const double starting = shares_multiprocessor
                              ? 0
                              : fitted::launch_alone + std::min<double>(k_tiles, variant.stages) * fitted::stage_filled;
  double cycles = overlapped({working, streaming}) + fitted::launch + starting +
                  (tiling.cluster_size() > 1 ? fitted::launch_cluster : 0) +
                  (tiling.cluster_split_k - 1) * fitted::part_sent;
  if (variant.triggers_late) cycles += streaming * fitted::late_share - fitted::late_gain;
  if (form != Form::specialised) cycles = cycles * fitted::general_share + fitted::general_start;
  if (!traits.defers_split_k) return cycles / fitted::cycle_rate + split_k_seconds(gpu, traits.size, tiling.split_k);
  const double sums = static_cast<double>(tiling.split_k * traits.size.m * traits.size.n) * sizeof(float);
  return cycles / fitted::cycle_rate + kernel_latency + fitted::cached_share * sums / performance_of(gpu).bandwidth;
}

}  // namespace baton::cuda::wgmma
