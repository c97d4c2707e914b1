// Flash attention on Hopper's WGMMA and TMA.
#include <cmath>

#include "cuda/routes/attention.hpp"
#include "cuda/routes/wgmma.hpp"

namespace baton::cuda {
namespace attention_wgmma {
namespace {

constexpr std::string_view family = "cuda.attention_wgmma";
constexpr int warpgroup_rows = 64;
constexpr int warpgroup_threads = 128;
constexpr int max_stages = 4;
constexpr int64_t max_length = int64_t{1} << 29;
constexpr int64_t max_stride = int64_t{1} << 36;

/// What follows the stages in shared memory: the scheduler's messages, and then the mbarriers.
constexpr int64_t work_bytes = 256;
constexpr int64_t barrier_bytes = 256;

/// What the host takes at each launch to encode three tensor maps.
constexpr double tensor_maps_seconds = 0.9e-6;

constexpr std::size_t most_general = 5;
constexpr std::size_t most_specialised = 2;

struct Variant {
  int consumers;  ///< Warpgroups, each with 64 queries.
  int tile_n;

  /// Blocks that load their keys and values once, by TMA multicast. It pays where TMA is slow, as for heads of 72
  /// elements, whose rows straddle sectors.
  int cluster = 1;

  int tile_m() const { return cluster * consumers * warpgroup_rows; }
  std::string label() const {
    return formatted("{}x{}{}", consumers * warpgroup_rows, tile_n, cluster > 1 ? ",2x1" : "");
  }
};

constexpr std::array variants{Variant{1, 64},  Variant{1, 128}, Variant{2, 64},  Variant{2, 80},
                              Variant{2, 128}, Variant{3, 64},  Variant{3, 128}, Variant{2, 128, 2}};

/// A head is cut into panels of 128 bytes, or of 64 where that leaves less padding.
int panel_columns(int64_t size) { return round_up(size, 32) % 64 == 0 ? 64 : 32; }
int64_t padded_bytes(int64_t size) { return round_up(size, panel_columns(size)) * 2; }

/// How a variant uses registers and shared memory.
struct Footprint {
  Footprint(const Gpu& gpu, const Problem& problem, const Variant& variant) {
    const int64_t key_size = problem.as<Attention>()->query.shape.back();
    const int64_t value_size = problem.shape.back();
    // Of a consumer thread's 240 or 160, the rest are needed for addresses, counters and the softmax.
    const int64_t max_registers = variant.consumers < 3 ? 196 : 128;
    const int64_t registers = round_up(value_size, 16) / 2 + variant.tile_n / 2 + variant.tile_n / 4;
    holds_queries = registers + round_up(key_size, 16) / 4 <= max_registers;

    const int64_t query_bytes = variant.consumers * warpgroup_rows * padded_bytes(key_size);
    const int64_t stage_bytes = variant.tile_n * (padded_bytes(key_size) + padded_bytes(value_size));
    const int64_t room = gpu.shared_bytes - work_bytes - barrier_bytes;
    query_stages = !holds_queries && 2 * query_bytes + 2 * stage_bytes <= room ? 2 : 1;
    stages = std::min<int64_t>((room - query_stages * query_bytes) / stage_bytes, max_stages);
    barriers_offset = query_stages * query_bytes + stages * stage_bytes + work_bytes;
    fits = registers <= max_registers && stages >= 2;
  }

  int64_t shared_bytes() const { return barriers_offset + barrier_bytes; }

  bool fits, holds_queries;
  int query_stages;
  int64_t stages, barriers_offset;
};

/// A source as TMA sees it: [head, rows, z, w]. Each of z and w stands for a run of batch axes that one stride steps
/// through. Axes along which the source is broadcast, as the keys of grouped heads are, belong to neither.
struct HeadMap {
  TensorMapShape shape;
  std::array<std::pair<int, int>, 2> runs{};  ///< From the first axis up to the last.
};

/// The axes after the `batch_axes` are rows, but for the heads that share a key.
std::optional<HeadMap> head_map_of(const Problem& problem, int source, int batch_axes) {
  const Operand heads = heads_of(problem, source);
  const int first_row_axis = source == 0 ? batch_axes : heads.rank() - 2;
  const int64_t rows = element_count(heads.shape.slice(first_row_axis, heads.rank() - 1));
  const std::optional<int64_t> pitch = merged_stride(heads, first_row_axis, heads.rank() - 1);
  if (!pitch || (*pitch == 0 && rows > 1)) return std::nullopt;
  if (!std::ranges::all_of(heads.strides, [](int64_t stride) { return stride >= 0 && stride < max_stride; })) return {};

  HeadMap map{{2, {heads.shape.back(), rows, 1, 1}, {*pitch}}};
  int last = batch_axes;
  for (int run = 0;; ++run) {
    while (last > 0 && heads.strides[last - 1] == 0) --last;
    if (last == 0) return map;
    if (run == 2) return std::nullopt;
    int first = last - 1;
    while (first > 0 && merged_stride(heads, first - 1, last)) --first;
    map.runs[run] = {first, last};
    map.shape.extents[2 + run] = element_count(heads.shape.slice(first, last));
    map.shape.strides[1 + run] = heads.strides[last - 1];
    last = first;
  }
}

bool has_head_maps(const Problem& problem, int batch_axes) {
  return std::ranges::all_of(std::array{0, 1, 2},
                             [&](int source) { return head_map_of(problem, source, batch_axes).has_value(); });
}

Geometry complete(const Variant& variant, const AttentionTiling& tiling, KernelWriter& kernel, IndexSpace outputs) {
  const KernelSpec& spec = kernel.spec();
  const Problem& problem = spec.problem;
  const Footprint footprint{spec.gpu, problem, variant};
  // `setmaxnreg` needs a whole warpgroup of producers.
  const int threads = variant.consumers * warpgroup_threads + (variant.consumers > 1 ? warpgroup_threads : 64);
  kernel.setting("threads", threads);
  kernel.setting("cluster", variant.cluster);
  kernel.size("tiles", tiling.tiles());
  kernel.setting("holds_queries", footprint.holds_queries);
  kernel.setting("query_stages", footprint.query_stages);
  kernel.setting("stages", footprint.stages);
  kernel.setting("barriers_offset", footprint.barriers_offset);
  kernel.setting("shared_bytes", footprint.shared_bytes());
  kernel.setting("key_panel_columns", panel_columns(tiling.key_size));
  kernel.setting("value_panel_columns", panel_columns(tiling.value_size));

  const Dims batch_shape = problem.shape.slice(0, tiling.batch_axes);
  const std::vector<const Source*> sources = sources_of(problem);
  for (int source = 0; source < 3; ++source) {
    const std::string_view name = std::array{"query", "key", "value"}[source];
    HeadMap map = *head_map_of(problem, source, tiling.batch_axes);
    map.shape.box_columns = panel_columns(map.shape.extents[0]);
    map.shape.box_rows = (source == 0 ? tiling.tile_m : tiling.tile_n) / variant.cluster;
    kernel.tensor_map({name, "_map"}, spec.places[*plain_input(*sources[source])], map.shape);
    write_batch_run(kernel, {name, "_z"}, batch_shape, map.runs[0].first, map.runs[0].second);
    write_batch_run(kernel, {name, "_w"}, batch_shape, map.runs[1].first, map.runs[1].second);
  }

  wgmma::write_instruction(kernel, "wgmma_scores", {tiling.tile_n, footprint.holds_queries});
  wgmma::write_instruction(
      kernel, "wgmma_values",
      {.columns = round_up(tiling.value_size, 16), .has_a_in_registers = true, .transposes_b = true});
  const Operand& output = problem.outputs.front().operand;
  kernel.flag("BATON_STORES_CHUNKS", problem.outputs.size() == 1 && size_of(output.dtype) == 2 &&
                                         is_vector(output, 8) && tiling.value_size % 8 == 0);
  outputs.width = 2;
  write_attention_outputs(kernel, outputs);
  return {std::min(tiling.tiles(), tiling.slots) * variant.cluster, threads, variant.cluster, footprint.shared_bytes()};
}

// A fit to about 330 trials on an H200, with a median error of 5%. Times are in cycles of the highest clock.
namespace fitted {
// A step is bound by the tensor cores, by one warpgroup's way through it, or by TMA.
constexpr double multiply_add = 0.0401;  // For 64 rows.
constexpr double least_step = 587;
constexpr double key_of_own_softmax = 2.47;
constexpr double key_of_any_softmax = 4.87;
constexpr double own_multiply_add = 0.0116;
constexpr double byte_loaded = 0.0209;
constexpr double straddling_share = 4.17;
constexpr double cluster_share = 1.03;
constexpr double spilling_share = 1.1;  // Three consumers lack the registers for a mask tensor.

// For each key of a masked tile, and for each piece of work.
constexpr double key_compared = 6.78;
constexpr double key_of_loaded_mask = 7.86;
constexpr double tile_started = 116;
constexpr double column_written = 17.6;

/// Tiles of different lengths leave about this much of a round idle.
constexpr double uneven_rounds = 0.28;

constexpr double launch = 2120;
constexpr double consumer_launched = 640;
}  // namespace fitted

/// The fit is to launches of this kernel alone. Between a model's other kernels it starts later than `cuda.attention`.
constexpr double start_in_a_model = 1.5e-6;

double seconds_of(const Gpu& gpu, const AttentionPlanner& planner, const Variant& variant,
                  const AttentionTiling& tiling) {
  using namespace fitted;
  const AttentionPlanner::Steps steps = planner.steps_of(tiling);
  const double keys = variant.tile_n;
  const auto sizes = static_cast<double>(round_up(tiling.key_size, 16) + round_up(tiling.value_size, 16));
  const double products = variant.consumers * keys * sizes * multiply_add;
  const double softmax =
      least_step + keys * (key_of_own_softmax + variant.consumers * key_of_any_softmax + sizes * own_multiply_add);
  const double loads = keys * 2 * static_cast<double>(tiling.key_size + tiling.value_size) * byte_loaded *
                       (tiling.key_size % 16 != 0 ? straddling_share : 1) / variant.cluster;
  const double step = overlapped({products, softmax, loads}, 4) * (variant.cluster > 1 ? cluster_share : 1) *
                      (variant.consumers > 2 && tiling.summarises_mask ? spilling_share : 1);
  const double masking =
      steps.masked * keys * (steps.loads_masks ? variant.consumers * key_of_loaded_mask : key_compared);
  const double once = masking + tile_started + static_cast<double>(round_up(tiling.value_size, 16)) * column_written;

  const double share_of_slots = static_cast<double>(tiling.tiles()) / static_cast<double>(tiling.slots);
  const bool is_uneven = steps.mean + 0.5 < steps.most && share_of_slots > 1;
  const double rounds = is_uneven ? share_of_slots + uneven_rounds : std::ceil(share_of_slots);
  const double cycles = std::max(rounds * (steps.mean * step + once), steps.most * step + once);
  return start_in_a_model + (launch + variant.consumers * consumer_launched) / gpu.clock_rate +
         overlapped({cycles / gpu.clock_rate, planner.memory_seconds(tiling)}, 6);
}

std::optional<std::string> why_not(const Gpu& gpu, const Problem& problem) {
  if (gpu.version != 90) return "needs compute capability 9.0";
  if (size_of(problem.as<Attention>()->query.dtype()) != 2) return "needs f16 or bf16";
  if (std::optional<std::string> reason = why_not_flash_attention(problem)) return reason;
  const AttentionTiling plain{problem, {.tile_m = warpgroup_rows, .tile_n = 1}, {}};
  if (std::max({plain.tiles(), plain.m, plain.n}) >= max_length) return "a size is past 2^29";
  if (!has_head_maps(problem, plain.batch_axes))
    return "needs sources with positive strides, and at most two batch axes that don't merge";
  return std::nullopt;
}

}  // namespace
}  // namespace attention_wgmma

void offer_attention_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace attention_wgmma;
  if (auto reason = why_not(gpu, problem)) return candidates.refuse(family, std::move(*reason));

  const AttentionPlanner planner{gpu, problem, candidates};
  std::vector<Candidate> all;
  for (const Variant& variant : variants) {
    const std::string name = formatted("{}/{}", family, variant.label());
    if (!Footprint{gpu, problem, variant}.fits || !(candidates.wanted.empty() || candidates.wanted.starts_with(name)))
      continue;
    const AttentionTile tile{variant.tile_m(), variant.tile_n, gpu.multiprocessors / variant.cluster, true, true};
    for (const AttentionTiling& tiling : planner.tilings(tile)) {
      // The blocks of a cluster would have to agree on what they claim.
      if (tiling.is_dynamic && variant.cluster > 1) continue;
      if (tiling.packs_heads && !has_head_maps(problem, tiling.batch_axes)) continue;
      all.push_back(planner.candidate(tiling, name, "attention_wgmma", std::bind_front(complete, variant, tiling),
                                      [&] { return seconds_of(gpu, planner, variant, tiling); }));
      all.back().queueing_seconds += tensor_maps_seconds;
    }
  }
  keep_best(all, most_general);
  add_ranked(candidates, std::move(all), most_specialised);
}

}  // namespace baton::cuda
