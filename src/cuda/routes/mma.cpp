// The family of kernels/mma.cu: warp-level `mma.sync`, for compute capability 8.0 and later.
#include "cuda/routes/product.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view mma_family = "cuda.mma";

struct MmaVariant {
  Tiling tiling;
  int warps_m;
  int warps_n;
  int stages;

  /// The share of the tensor cores' rate that a full GPU reaches, where this is their widest instruction.
  double efficiency;

  int64_t stage_bytes() const { return int64_t{tiling.tile_m + tiling.tile_n} * k_tile_bytes; }
  int64_t shared_bytes() const {
    return std::max<int64_t>(stages * stage_bytes(), tiling.tile_m * (tiling.tile_n + 8) * sizeof(float));
  }
};

constexpr std::array mma_variants{
    MmaVariant{{128, 256}, 2, 4, 3, 0.85}, MmaVariant{{128, 128}, 2, 4, 3, 0.75}, MmaVariant{{128, 64}, 4, 2, 4, 0.55},
    MmaVariant{{64, 64}, 2, 2, 5, 0.45},   MmaVariant{{32, 64}, 2, 2, 6, 0.3},    MmaVariant{{32, 32}, 2, 2, 8, 0.2},
    MmaVariant{{16, 64}, 1, 4, 6, 0.15},
};

// The standby has square tiles of this size, which lie midway between the best for few rows and for many.
constexpr int standby_tile = 64;

// On Hopper and on datacentre Blackwell, warp-level instructions reach only part of the rate.
constexpr double share_beside_wider_instructions = 0.55;
constexpr double load_latency = 0.7e-6;
constexpr double least_k_tile_seconds = 0.16e-6;

int64_t k_tiles_of(const Problem& problem) {
  return ceil_div(product_size(problem).k * size_of(sources_of(problem).front()->dtype()), k_tile_bytes);
}

void write_loader(KernelWriter& kernel, int source, const Dims& runs) {
  const Problem& problem = kernel.spec().problem;
  const Source& from = *sources_of(problem)[source];
  ExprWriter writer{kernel, source == 0 ? "A" : "B", {from.shape, runs}};
  writer.address(*plain_input(from));
  writer.finish();
  if (source == 0 && problem.as<Conv>() != nullptr) return;
  const Matrix matrix = *matrix_of(problem, source);
  kernel.setting(source == 0 ? "a_is_k_major" : "b_is_k_major", matrix.is_k_major);
  kernel.size(source == 0 ? "a_pitch" : "b_pitch", matrix.pitch);
}

Kernel mma_kernel(const KernelSpec& spec, const MmaVariant& variant) {
  const Problem& problem = spec.problem;
  const bool is_conv = problem.as<Conv>() != nullptr;
  const bool b_is_constant = problem.inputs[matrix_of(problem, 1)->input].constant;
  KernelWriter kernel{spec, "mma"};
  write_tiling(kernel, variant.tiling, k_tiles_of(problem), is_conv);
  write_warp_mma(kernel);
  kernel.setting("warps_m", variant.warps_m);
  kernel.setting("warps_n", variant.warps_n);
  kernel.setting("stages", variant.stages);
  kernel.setting("shared_bytes", variant.shared_bytes());
  kernel.setting("b_is_constant", b_is_constant);
  const Dims matrix_runs{problem.shape.size() - 2, 1, 1};
  write_loader(kernel, 0, is_conv ? Dims{1, 1, 1, 1} : matrix_runs);
  write_loader(kernel, 1, is_conv ? Dims{1, 3} : matrix_runs);
  write_outputs(kernel, 8);
  return kernel.finish({.blocks = variant.tiling.clusters(product_size(problem)),
                        .threads = variant.warps_m * variant.warps_n * 32,
                        .shared_bytes = variant.shared_bytes()},
                       b_is_constant);
}

double predict(const Gpu& gpu, const Problem& problem, const MmaVariant& variant) {
  const ProductSize size = product_size(problem);
  const Tiling& tiling = variant.tiling;
  const bool has_wider = gpu.version >= 90 && gpu.version < 120;
  const double rate = performance_of(gpu).product_rate(DType::f16) / gpu.multiprocessors * variant.efficiency *
                      (has_wider ? share_beside_wider_instructions : 1);
  const auto waves = static_cast<double>(ceil_div(tiling.clusters(size), gpu.multiprocessors));
  const double k_tile = std::max({waves * tiling.tile_m * tiling.tile_n * k_tile_bytes / rate, least_k_tile_seconds,
                                  load_latency / (variant.stages - 1)});
  const double multiplying = static_cast<double>(ceil_div(k_tiles_of(problem), tiling.split_k) + 2) * k_tile;
  const double streaming = streaming_seconds(gpu, problem);
  return std::max(streaming, multiplying) + std::min(streaming, multiplying) / 2 + load_latency +
         split_k_seconds(gpu, size, tiling.split_k) + make_k_major_seconds(gpu, problem);
}

Candidate mma_candidate(const Gpu& gpu, const Problem& problem, const MmaVariant& variant,
                        const Candidates& candidates) {
  const auto write = [variant](KernelSpec spec) {
    KernelSequence sequence;
    make_k_major(sequence, spec);
    add_product(sequence, spec, variant.tiling.split_k,
                [&](const KernelSpec& part) { return mma_kernel(part, variant); });
    return sequence;
  };
  return {.name = formatted("{}/{}", mma_family, variant.tiling.label()),
          .seconds = candidates.predict([&] { return predict(gpu, problem, variant); }),
          .tensor_cores = true,
          .write = write,
          .queueing_seconds = launch_queueing_seconds * (variant.tiling.split_k > 1 ? 2 : 1)};
}

}  // namespace

void offer_mma(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  if (gpu.version < 80) return candidates.refuse(mma_family, "needs compute capability 8.0");
  if (auto reason = why_not_tensor_cores(gpu, problem)) return candidates.refuse(mma_family, std::move(*reason));

  // fp8 needs a second set of accumulators.
  const DType dtype = sources_of(problem).front()->dtype();
  const int max_area = is_floating(dtype) && size_of(dtype) == 1 ? 128 * 128 : 128 * 256;
  // Where WGMMA takes the problem, this family only wins the smallest sizes, and needs no standby.
  const bool is_first = candidates.all.empty();
  std::vector<Candidate> all;
  for (MmaVariant variant : mma_variants) {
    Tiling& tiling = variant.tiling;
    if (variant.shared_bytes() > gpu.shared_bytes || tiling.tile_m * tiling.tile_n > max_area) continue;
    if (!tiling.adopt_split_k_of(candidates.wanted)) continue;
    all.push_back(mma_candidate(gpu, problem, variant, candidates));
    if (is_first && tiling.tile_m == standby_tile && tiling.tile_n == standby_tile) candidates.add_standby(all.back());
    if (!candidates.wanted.empty()) continue;
    tiling.split_k = split_k_to_fill(product_size(problem), tiling, k_tiles_of(problem), 8, gpu.multiprocessors);
    if (tiling.split_k > 1) all.push_back(mma_candidate(gpu, problem, variant, candidates));
  }
  candidates.add_best(std::move(all), is_first ? 4 : 1);
}

}  // namespace baton::cuda
