// The family that takes every Matmul and Conv.
#include "cuda/routes/product.hpp"
#include "cuda/routes/window.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace {

struct PlainVariant {
  Tiling tiling;
  int depth;
  int runs;  ///< A thread multiplies this many runs of rows by as many of columns,
  int run;   ///< each this long.

  /// The share of the peak rate that it reaches, on a large f32 product on an H100.
  double efficiency;

  int threads() const { return tiling.tile_m * tiling.tile_n / (runs * run * runs * run); }
};

constexpr PlainVariant large_tiles{{128, 128}, 8, 2, 4, 0.6};
constexpr PlainVariant medium_tiles{{64, 64}, 16, 1, 4, 0.4};
constexpr PlainVariant small_tiles{{16, 16}, 32, 1, 2, 0.1};

constexpr double k_tile_latency = 0.45e-6;

/// Whether neighbours along axis `k` lie closer in memory than those along `line`. It only affects speed. A standby
/// can't look at strides that change with the sizes, and assumes `usually`.
bool is_k_major(const KernelSpec& spec, const Source& source, int line, int k, bool usually) {
  const std::vector<int> inputs = inputs_used_by({&source.value, 1});
  if (inputs.empty() || contains(source.value, Op::load)) return true;
  const Operand& input = spec.problem.inputs[inputs.front()];
  if (spec.form == Form::standby && !input.constant) return usually;
  const Dims& strides = input.strides;
  return strides[line] == 0 || (strides[k] != 0 && std::abs(strides[k]) <= std::abs(strides[line]));
}

void write_sources(KernelWriter& kernel) {
  const KernelSpec& spec = kernel.spec();
  if (const auto* conv = spec.problem.as<Conv>()) {
    kernel.setting("is_image_dilated", is_image_dilated(*conv));
    kernel.setting("a_is_k_major", is_k_major(spec, conv->image, 2, 3, true));
    kernel.setting("b_is_k_major", true);
    write_source(kernel, "A", conv->image, {1, 1, 1, 1});
    write_source(kernel, "B", conv->filter, {1, 3});
    return;
  }
  const auto& [a, b] = std::get<Matmul>(spec.problem.kind);
  const int batch_axes = spec.problem.shape.size() - 2;
  kernel.setting("a_is_k_major", is_k_major(spec, a, batch_axes, batch_axes + 1, true));
  kernel.setting("b_is_k_major", is_k_major(spec, b, batch_axes + 1, batch_axes, false));
  write_source(kernel, "A", a, {batch_axes, 1, 1});
  write_source(kernel, "B", b, {batch_axes, 1, 1});
}

Kernel plain_kernel(const KernelSpec& spec, const PlainVariant& variant) {
  const ProductSize size = product_size(spec.problem);
  KernelWriter kernel{spec, "plain"};
  write_tiling(kernel, variant.tiling, size, ceil_div(size.k, variant.depth), spec.problem.as<Conv>() != nullptr);
  kernel.setting("depth", variant.depth);
  kernel.setting("runs", variant.runs);
  kernel.setting("run", variant.run);
  kernel.setting("resident", size_of(result_type(spec.problem)) == 8 ? 1 : 2);
  write_sources(kernel);
  write_outputs(kernel, spec.form == Form::standby ? 1 : variant.run);
  return kernel.finish({variant.tiling.clusters(size), variant.threads()});
}

double predict(const Gpu& gpu, const Problem& problem, const PlainVariant& variant) {
  const ProductSize size = product_size(problem);
  const Tiling& tiling = variant.tiling;
  const double peak =
      size_of(result_type(problem)) == 8 ? performance_of(gpu).product_rate(DType::f64) / 2 : simt_rate(gpu);
  const auto waves = static_cast<double>(ceil_div(tiling.clusters(size), gpu.multiprocessors));
  const double k_tile = 2.0 * tiling.tile_m * tiling.tile_n * variant.depth * gpu.multiprocessors / peak;
  const auto k_tiles = static_cast<double>(ceil_div(size.k, variant.depth * tiling.split_k) + 1);
  return streaming_seconds(gpu, problem) + k_tiles * std::max(waves * k_tile / variant.efficiency, k_tile_latency) +
         split_k_seconds(gpu, size, tiling.split_k);
}

Candidate candidate_for(const Gpu& gpu, const Problem& problem, const PlainVariant& variant,
                        const Candidates& candidates) {
  const auto write = [variant](const KernelSpec& spec) {
    KernelSequence made;
    add_product(made, spec, variant.tiling.split_k,
                [&](const KernelSpec& part) { return plain_kernel(part, variant); });
    return made;
  };
  return {.name = "cuda.plain/" + variant.tiling.label(),
          .seconds = candidates.predict([&] { return predict(gpu, problem, variant); }),
          .write = write,
          .queueing_seconds = launch_queueing_seconds * (variant.tiling.split_k > 1 ? 2 : 1)};
}

}  // namespace

void offer_plain(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const ProductSize size = product_size(problem);
  std::vector<Candidate> all;
  for (PlainVariant variant : {large_tiles, medium_tiles, small_tiles}) {
    const int64_t blocks = int64_t{gpu.multiprocessors} * 512 / variant.threads();
    variant.tiling.split_k = split_k_to_fill(size, variant.tiling, ceil_div(size.k, variant.depth), 8, blocks);
    if (variant.tiling.adopt_split_k_of(candidates.wanted))
      all.push_back(candidate_for(gpu, problem, variant, candidates));
  }
  keep_best(all, 2);
  if (all.empty()) return;
  if (candidates.all.empty()) {
    candidates.add_both_forms(all[0]);
    if (all.size() > 1) candidates.add(all[1]);
  } else if (candidates.is_worth_a_trial(all[0].seconds) || needs_bf16x3(problem)) {
    // In f32 it stays on offer for a caller who wants no tensor cores.
    candidates.add(all[0]);
  }
  candidates.add_standby(candidate_for(gpu, problem, medium_tiles, candidates));
}

}  // namespace baton::cuda
