// Flash attention on the warp-level tensor-core instructions. On Hopper it serves short sequences and few queries.
#include "cuda/routes/attention.hpp"

namespace baton::cuda {
namespace attention_mma {
namespace {

constexpr std::string_view family = "cuda.attention";

/// The accumulators that one lane can hold beside its fragments and its masks.
constexpr int max_accumulators = 136;

constexpr std::size_t most_with_options = 4;
constexpr std::size_t most_specialised = 4;

enum class Arithmetic : std::uint8_t { sixteen_bits, bf16x3, simt };

Arithmetic arithmetic_of(const Gpu& gpu, const Problem& problem) {
  if (!attends_on_tensor_cores(gpu, problem)) return Arithmetic::simt;
  return needs_bf16x3(problem) ? Arithmetic::bf16x3 : Arithmetic::sixteen_bits;
}

struct Variant {
  int tile_m;
  int tile_n;
  int warps_m;
  int warps_n;  ///< Warps that share a tile's keys. They shorten the way through a block where there are few blocks.

  int threads() const { return warps_m * warps_n * warp_size; }

  /// The tallest tiles are for problems that fill the GPU, where fewer instructions count for more than latency.
  bool has_lazy_softmax(Arithmetic arithmetic) const { return tile_m == 128 && arithmetic == Arithmetic::sixteen_bits; }
};

/// It is only for heads so large that no variant of 64 rows fits the GPU's shared memory.
constexpr Variant last_resort{48, 16, 3, 1};

constexpr std::array variants{
    Variant{128, 64, 8, 1}, Variant{128, 32, 4, 1}, Variant{64, 64, 4, 1}, Variant{64, 16, 4, 1},
    Variant{32, 128, 2, 4}, Variant{16, 128, 1, 4}, Variant{16, 64, 1, 4}, last_resort,
};

/// A tile of f32 takes two or three times the shared memory, and each warp has 16 rows.
constexpr std::array f32_variants{
    Variant{128, 64, 8, 1}, Variant{128, 32, 8, 1}, Variant{64, 32, 4, 1}, Variant{64, 16, 4, 1},
    Variant{32, 64, 2, 4},  Variant{16, 128, 1, 8}, Variant{16, 64, 1, 4}, last_resort,
};

/// The host's side of the sizes in kernels/attention.cu.
struct Footprint {
  Footprint(const Gpu& gpu, const Variant& variant, const Problem& problem)
      : is_bf16x3(arithmetic_of(gpu, problem) == Arithmetic::bf16x3), stages(gpu.version < 80 || is_bf16x3 ? 1 : 2) {
    const Source& query = problem.as<Attention>()->query;
    const auto row_bytes = [&](int64_t size) {
      const int64_t padded = round_up(size, 16);
      return is_bf16x3 ? 3 * (padded * 2 + full_alignment) : padded * size_of(query.dtype()) + full_alignment;
    };
    const int64_t key_size = query.shape.back();
    const int64_t columns = round_up(problem.shape.back(), 16);
    accumulators = variant.tile_m / variant.warps_m * (columns + variant.tile_n / variant.warps_n) / warp_size;
    query_bytes = variant.tile_m * row_bytes(key_size);
    stage_bytes = variant.tile_n * (row_bytes(key_size) + row_bytes(columns));
    epilogue_bytes = int64_t{variant.warps_n} * variant.tile_m * (columns + 8 + 2) * size_of(DType::f32);
  }

  int64_t shared_bytes(int64_t key_tiles) const {
    return std::max(query_bytes + std::min(key_tiles, stages) * stage_bytes, epilogue_bytes);
  }

  bool is_bf16x3;
  int64_t stages, accumulators, query_bytes, stage_bytes, epilogue_bytes;
};

Geometry complete(const Variant& variant, const AttentionTiling& tiling, KernelWriter& kernel, IndexSpace outputs) {
  const Problem& problem = kernel.spec().problem;
  const Footprint footprint{kernel.spec().gpu, variant, problem};
  kernel.flag("BATON_TENSOR_CORES", attends_on_tensor_cores(kernel.spec().gpu, problem));
  kernel.setting("warps_m", variant.warps_m);
  kernel.setting("warps_n", variant.warps_n);
  // In f32 a block waits for its loads, so its registers must leave room for others where shared memory does.
  const int64_t resident = std::min<int64_t>(tiling.slots / kernel.spec().gpu.multiprocessors, 3);
  kernel.setting("least_resident", footprint.is_bf16x3 ? resident : 0);
  kernel.setting("epilogue_bytes", footprint.epilogue_bytes);
  write_head_addresses(kernel, tiling.runs(), {tiling.batch_axes, tiling.packs_heads ? 1 : 0, 1, 1});
  outputs.width = std::min(vector_width(problem.outputs.front().operand), 8);
  write_attention_outputs(kernel, outputs);
  return {.blocks = tiling.tiles(),
          .threads = variant.threads(),
          .shared_bytes = footprint.shared_bytes(ceil_div(tiling.key_tiles(), tiling.splits))};
}

/// A step is bound by a multiprocessor's work, or else by one warp's way through it. The figures are cycles, fitted to
/// about 160 trials on an H200, with a median error of 9%.
double seconds_of(const Gpu& gpu, const AttentionPlanner& planner, const Variant& variant,
                  const AttentionTiling& tiling, Arithmetic arithmetic) {
  constexpr double score = 0.133;
  constexpr double mask_loaded = 0.043;
  constexpr double multiply_add = 0.00061;
  constexpr double byte_copied = 0.027;
  constexpr double tall_warps = 0.9;  // They load fewer fragments for each product.
  constexpr double least_step = 640;
  constexpr double byte_of_a_thread = 3.8;
  constexpr double sum_written = 0.21;
  // What f32 takes, as multiples: for its six products and their sums, for its loads and splits, and for its waits.
  const auto [product_share, copy_share, step_share] =
      arithmetic != Arithmetic::sixteen_bits ? std::tuple{12.0, 3.5, 2.25} : std::tuple{1.0, 1.0, 1.0};
  constexpr double memory_share = 1.2;
  const AttentionPlanner::Steps steps = planner.steps_of(tiling);
  const auto sizes = static_cast<double>(round_up(tiling.key_size, 16) + round_up(tiling.value_size, 16));
  const double bytes = 2 * variant.tile_n * sizes * copy_share;
  const auto rounds = static_cast<double>(ceil_div(tiling.tiles(), gpu.multiprocessors));
  constexpr double hoppers_operations = 3785;  // For each multiprocessor, in a cycle of the highest clock.
  const double slower_than_hopper =
      hoppers_operations * gpu.multiprocessors * gpu.clock_rate / performance_of(gpu).product_rate(DType::f16);
  constexpr double simt_efficiency = 0.45;  // Its loads from shared memory take as long as its arithmetic.
  const double for_element = arithmetic == Arithmetic::simt
                                 ? 2 * gpu.multiprocessors * gpu.clock_rate / (simt_rate(gpu) * simt_efficiency)
                                 : multiply_add * slower_than_hopper * product_share;
  const double for_score = score + (steps.loads_masks ? mask_loaded : 0) + sizes * for_element;
  const double busy = (variant.tile_m * variant.tile_n * for_score + bytes * byte_copied) *
                      (variant.tile_m > 16 * variant.warps_m ? tall_warps : 1);
  const double alone = least_step * step_share + bytes * byte_of_a_thread / variant.threads();
  const double epilogue = static_cast<double>(tiling.value_size) * variant.tile_m * variant.warps_n * sum_written;
  const double cycles = overlapped({steps.mean * rounds * busy, steps.most * alone}, 3) + rounds * epilogue;
  return kernel_latency + overlapped({cycles / gpu.clock_rate, planner.memory_seconds(tiling) * memory_share}, 6);
}

}  // namespace
}  // namespace attention_mma

void offer_attention(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace attention_mma;
  if (auto reason = why_not_flash_attention(problem)) return candidates.refuse(family, std::move(*reason));

  const AttentionPlanner planner{gpu, problem, candidates};
  std::vector<Candidate> all;
  std::vector<Candidate> with_options;
  bool has_standby = false;
  const Arithmetic arithmetic = arithmetic_of(gpu, problem);
  for (const Variant& variant : arithmetic == Arithmetic::sixteen_bits ? variants : f32_variants) {
    const bool is_last_resort = variant.tile_m == last_resort.tile_m;
    if (is_last_resort && has_standby) break;
    const Footprint footprint{gpu, variant, problem};
    if (footprint.accumulators > max_accumulators || footprint.shared_bytes(2) > gpu.shared_bytes) continue;
    // The first variant of 64 rows that fits is fair at every length.
    const bool is_standby = (variant.tile_m == 64 || is_last_resort) && !std::exchange(has_standby, true);
    const std::string name = formatted("{}/{}x{},p{}", family, variant.tile_m, variant.tile_n, variant.warps_n);
    if (!candidates.wanted.empty() && !candidates.wanted.starts_with(name)) continue;
    const int64_t resident = std::min<int64_t>(gpu.shared_bytes / footprint.shared_bytes(2), 512 / variant.threads());
    const AttentionTile tile{variant.tile_m, variant.tile_n, gpu.multiprocessors * resident, false,
                             variant.has_lazy_softmax(arithmetic)};
    for (const AttentionTiling& tiling : planner.tilings(tile)) {
      const Candidate candidate =
          planner.candidate(tiling, name, "attention", std::bind_front(complete, variant, tiling),
                            [&] { return seconds_of(gpu, planner, variant, tiling, arithmetic); });
      const bool has_options = candidate.name != name;
      (has_options ? with_options : all).push_back(candidate);
      if (is_standby && !has_options) candidates.add_standby(candidate);
    }
  }
  if (!has_standby) return candidates.refuse(family, "needs more shared memory for such heads");
  // Every variant without options stays on offer, so that whichever is compiled can serve a new length.
  keep_best(with_options, most_with_options);
  std::ranges::move(with_options, std::back_inserter(all));
  add_ranked(candidates, std::move(all), most_specialised);
}

}  // namespace baton::cuda
