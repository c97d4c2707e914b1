// The family of kernels/block_wgmma.cu.
#include "cuda/routes/block_quantised.hpp"
#include "cuda/routes/wgmma.hpp"

namespace baton::cuda {
namespace block_wgmma {
namespace {

constexpr std::string_view family = "cuda.block_wgmma";
constexpr int tile_n = 128;
constexpr int consumer_warps = tile_n / BlockQuantised::panel_columns;
constexpr int weight_stages = 2;
constexpr int64_t least_k_tiles_in_split = 2;

struct Variant {
  int tile_m;
  int stages;  ///< Of `a`.

  /// The epilogue's sums take the place of the stages of `a`.
  int64_t weights_offset() const {
    return std::max<int64_t>(int64_t{stages} * k_tile_bytes, (tile_n + 8) * sizeof(float)) * tile_m;
  }
  int64_t barriers_offset(const BlockQuantised& format) const {
    return weights_offset() + weight_stage_bytes(format) * consumer_warps * weight_stages;
  }
  int64_t shared_bytes(const BlockQuantised& format) const { return barriers_offset(format) + int64_t{stages} * 16; }
};

// Each takes more than half of the shared memory. Otherwise PDL puts two blocks on the multiprocessors that are free
// first, and leaves others idle.
constexpr auto variants = std::to_array<Variant>({{32, 24}, {64, 12}, {128, 8}});

Kernel kernel_of(const KernelSpec& spec, const BlockQuantised& format, const Variant& variant, const Tiling& tiling) {
  const ProductSize size = product_size(spec.problem);
  const Matrix a = *matrix_of(spec.problem, 0);
  constexpr int element_bytes = 2;
  KernelWriter kernel{spec, "block_wgmma"};
  kernel.tensor_map("a_map", spec.places[a.input],
                    {element_bytes, {size.k, size.m, 1, 1}, {a.pitch}, k_tile_bytes / element_bytes, variant.tile_m});
  write_tiling(kernel, tiling, size, ceil_div(size.k, weight_tile_depth), false);
  write_elements(kernel);
  write_block_weights(kernel, format);
  kernel.setting("weights_offset", variant.weights_offset());
  kernel.setting("weight_stages", weight_stages);
  kernel.setting("weight_stage_bytes", weight_stage_bytes(format));
  wgmma::write_instruction(kernel, "wgmma_instruction", {.columns = variant.tile_m, .has_a_in_registers = true});
  kernel.setting("stages", variant.stages);
  kernel.setting("barriers_offset", variant.barriers_offset(format));
  write_outputs(kernel, 8);
  return kernel.finish({tiling.clusters(size), (consumer_warps + 1) * warp_size, 1, variant.shared_bytes(format)});
}

/// A k-tile is bound by the tensor cores, or with few rows by dequantising it. Fitted on an H200.
double seconds_of(const Gpu& gpu, const Problem& problem, const Tiling& tiling) {
  constexpr double cycles_of_a_row = 20;
  constexpr double dequantising_cycles = 1800;
  constexpr double epilogue_cycles_of_a_row = 25;
  constexpr double starting_seconds = 1.2e-6;
  const ProductSize size = product_size(problem);
  const auto k_tiles = static_cast<double>(ceil_div(ceil_div(size.k, weight_tile_depth), tiling.split_k));
  const double cycles = k_tiles * overlapped({tiling.tile_m * cycles_of_a_row, dequantising_cycles}, 3) +
                        tiling.tile_m * epilogue_cycles_of_a_row;
  const auto rounds = static_cast<double>(ceil_div(tiling.clusters(size), gpu.multiprocessors));
  const double streaming = cost_of(problem).bytes / performance_of(gpu).bandwidth;
  return kernel_latency + std::max(rounds * (starting_seconds + cycles / gpu.clock_rate), streaming) +
         split_k_seconds(gpu, size, tiling.split_k);
}

std::optional<std::string> why_not(const Gpu& gpu, const Problem& problem, const BlockQuantised& format) {
  if (gpu.version != 90) return "needs compute capability 9.0";
  if (auto reason = why_not_weight_pipeline(gpu, problem, format)) return reason;
  const std::optional<Matrix> a = matrix_of(problem, 0);
  const ProductSize size = product_size(problem);
  if (!a || !a->is_k_major || (size.m > 1 && a->pitch <= 0)) return "needs a plain `a` with rows aligned to 16 bytes";
  constexpr int64_t max_extent = int64_t{1} << 29;
  if (std::max({size.m, size.k, a->pitch}) >= max_extent) return "a size is past 2^29";
  return std::nullopt;
}

}  // namespace
}  // namespace block_wgmma

void offer_block_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace block_wgmma;
  const std::optional<BlockQuantised> format = block_quantised_b(problem);
  if (!format) return;
  if (auto reason = why_not(gpu, problem, *format)) return candidates.refuse(family, std::move(*reason));

  const ProductSize size = product_size(problem);
  const int64_t k_tiles = ceil_div(size.k, weight_tile_depth);
  std::vector<Candidate> all;
  for (const Variant& variant : variants) {
    Tiling tiling{variant.tile_m, tile_n};
    if (variant.shared_bytes(*format) > gpu.shared_bytes || !tiling.adopt_split_k_of(candidates.wanted)) continue;
    const auto add = [&] {
      const auto write = [variant, format, tiling](const KernelSpec& spec) {
        KernelSequence made;
        add_product(made, spec, tiling.split_k,
                    [&](const KernelSpec& part) { return kernel_of(part, *format, variant, tiling); });
        return made;
      };
      all.push_back({.name = formatted("{}/{}", family, tiling.label()),
                     .seconds = candidates.predict([&] { return seconds_of(gpu, problem, tiling); }),
                     .tensor_cores = true,
                     .write = write,
                     .queueing_seconds = (tiling.split_k > 1 ? 2 : 1) * launch_queueing_seconds});
    };
    if (tiling.split_k <= k_tiles) add();
    if (!candidates.wanted.empty()) continue;
    tiling.split_k = split_k_to_fill(size, tiling, k_tiles, least_k_tiles_in_split, gpu.multiprocessors);
    if (tiling.split_k > 1) add();
  }
  candidates.add_best(std::move(all), 4);
}

}  // namespace baton::cuda
