#include "cuda/routes/mma.hpp"

namespace baton::cuda {
namespace mma {
namespace {

constexpr std::string_view family = "cuda.mma";

// The standby has square tiles of this size, which lie midway between the best for few rows and for many.
constexpr int standby_tile = 64;

// A thread has no room for a second set of more accumulators.
constexpr int most_doubled_accumulators = 64;

constexpr int64_t least_k_tiles_in_split = 2;
constexpr std::size_t trials = 4;
constexpr std::size_t deferred_trials = 2;

void write_loader(KernelWriter& kernel, int source, const Dims& runs) {
  const Problem& problem = kernel.spec().problem;
  const Source& from = *sources_of(problem)[source];
  ExprWriter writer{kernel, source == 0 ? "A" : "B", {from.shape, runs}};
  writer.address(*plain_input(from));
  writer.finish();
  if (source == 0 && problem.as<Conv>() != nullptr) return;
  const std::string_view name = source == 0 ? "a" : "b";
  const Matrix matrix = *matrix_of(problem, source);
  kernel.setting({name, "_is_k_major"}, matrix.is_k_major);
  kernel.size({name, "_pitch"}, matrix.pitch);

  // Loads take fewer instructions if no row ends within a chunk.
  const ProductSize size = product_size(problem);
  const int64_t row = matrix.is_k_major ? size.k : source == 0 ? size.m : size.n;
  const bool may_know = kernel.spec().form != Form::standby;
  kernel.setting({name, "_has_whole_chunks"}, may_know && row * size_of(from.dtype()) % full_alignment == 0);
}

Kernel mma_kernel(const KernelSpec& spec, const ProblemTraits& traits, const Variant& variant) {
  const Problem& problem = spec.problem;
  const bool prefetches_b = spec.gpu.has_pdl() && problem.inputs[matrix_of(problem, 1)->input].constant;
  KernelWriter kernel{spec, "mma"};
  write_tiling(kernel, variant.tiling, traits.size, traits.k_tiles, traits.is_conv);
  write_warp_mma(kernel);
  kernel.setting("warps_m", variant.warps_m);
  kernel.setting("warps_n", variant.warps_n);
  kernel.setting("stages", variant.stages);
  kernel.setting("least_resident", traits.sums_k_tiles_apart ? 1 : variant.resident);
  kernel.setting("epilogue_rows", variant.epilogue_rows());
  kernel.setting("epilogue_bytes", variant.epilogue_bytes());
  kernel.setting("prefetches_b", prefetches_b);
  const Dims matrix_runs{problem.shape.size() - 2, 1, 1};
  write_loader(kernel, 0, traits.is_conv ? Dims{1, 1, 1, 1} : matrix_runs);
  write_loader(kernel, 1, traits.is_conv ? Dims{1, 3} : matrix_runs);
  write_outputs(kernel, 8);
  return kernel.finish({.blocks = variant.tiling.clusters(traits.size),
                        .threads = variant.threads(),
                        .shared_bytes = variant.shared_bytes(ceil_div(traits.k_tiles, variant.tiling.split_k))});
}

std::string label_of(const ProblemTraits& traits, const Variant& variant) {
  return variant.tiling.label() + (traits.is_bf16x3 ? ",bf16x3" : "");
}

/// The variants that can run the problem. If a route is wanted, they have its tile and its split-K.
std::vector<Variant> usable_variants(const Gpu& gpu, const ProblemTraits& traits, const Candidates& candidates) {
  std::vector<Variant> usable;
  for (Variant variant : variants_for(gpu)) {
    const int accumulators = variant.tiling.tile_m * variant.tiling.tile_n / variant.threads();
    const bool has_registers = !traits.sums_k_tiles_apart || accumulators <= most_doubled_accumulators;
    const bool fits = variant.shared_bytes(variant.stages) <= gpu.shared_bytes;
    if (has_registers && fits && variant.tiling.adopt_split_k_of(candidates.wanted)) usable.push_back(variant);
  }
  return usable;
}

/// The variant with whichever of the `splits` is predicted fastest, if k is long enough and the tiles few enough.
std::optional<Variant> with_split_k(const Gpu& gpu, const ProblemTraits& traits, const Variant& whole,
                                    std::initializer_list<int64_t> splits) {
  const int64_t most = split_k_to_fill(traits.size, whole.tiling, traits.k_tiles, least_k_tiles_in_split,
                                       int64_t{2} * gpu.multiprocessors);
  std::optional<Variant> best;
  for (const int64_t split_k : splits) {
    if (split_k > most) break;
    Variant split = whole;
    split.tiling.split_k = split_k;
    if (!best || predict(gpu, traits, split) < predict(gpu, traits, *best)) best = split;
  }
  return best;
}

Candidate candidate_for(const Gpu& gpu, const Problem& problem, const ProblemTraits& traits, const Variant& variant,
                        const Candidates& candidates) {
  const auto write = [traits, variant](KernelSpec spec) {
    KernelSequence sequence;
    make_k_major(sequence, spec);
    add_product(sequence, spec, variant.tiling.split_k,
                [&](const KernelSpec& part) { return mma_kernel(part, traits, variant); });
    return sequence;
  };
  return {
      .name = formatted("{}/{}", family, label_of(traits, variant)),
      .seconds = candidates.predict([&] { return predict(gpu, traits, variant) + make_k_major_seconds(gpu, problem); }),
      .tensor_cores = true,
      .write = write,
      .queueing_seconds = launch_queueing_seconds * (variant.tiling.split_k > 1 ? 2 : 1)};
}

/// As in kernels/epilogue.cuh.
int64_t epilogue_row_bytes(const Tiling& tiling) { return (tiling.tile_n + 8) * size_of(DType::f32); }

}  // namespace

int Variant::epilogue_rows() const {
  int rows = tiling.tile_m;
  while (rows * epilogue_row_bytes(tiling) > stages * stage_bytes()) rows /= 2;
  return rows;
}

int64_t Variant::epilogue_bytes() const { return epilogue_rows() * epilogue_row_bytes(tiling); }

int64_t Variant::shared_bytes(int64_t k_tiles) const {
  return std::max(std::min<int64_t>(stages, k_tiles) * stage_bytes(), epilogue_bytes());
}

ProblemTraits::ProblemTraits(const Gpu& gpu, const Problem& problem, const Candidates& candidates)
    : size(product_size(problem)),
      is_conv(problem.as<Conv>() != nullptr),
      is_bf16x3(needs_bf16x3(problem)),
      streaming_seconds(candidates.predict([&] { return cuda::streaming_seconds(gpu, problem) - kernel_latency; })) {
  const DType dtype = sources_of(problem).front()->dtype();
  k_tiles = ceil_div(size.k * size_of(dtype), k_tile_bytes);
  sums_k_tiles_apart = is_bf16x3 || (is_floating(dtype) && size_of(dtype) == 1);
}

std::vector<DeferredSplitK> deferred_products(const Gpu& gpu, const Problem& product, const Candidates& candidates) {
  ProblemTraits traits{gpu, product, candidates};
  traits.defers_split_k = true;
  std::vector<DeferredSplitK> all;
  for (const Variant& whole : usable_variants(gpu, traits, candidates)) {
    // The split is part of the Reduce's source, so there are only a few.
    const std::optional<Variant> split =
        candidates.wanted.empty() ? with_split_k(gpu, traits, whole, {2, 4, 6}) : whole;
    if (!split) continue;
    all.push_back({label_of(traits, *split), candidates.wanted_form,
                   candidates.predict([&] { return predict(gpu, traits, *split); }), split->tiling.split_k,
                   [traits, chosen = *split](const KernelSpec& spec) { return mma_kernel(spec, traits, chosen); }});
  }
  if (!candidates.wanted.empty()) return all;
  std::ranges::stable_sort(all, {}, &DeferredSplitK::seconds);
  all.resize(std::min(all.size(), deferred_trials));
  for (std::size_t rank = 0, count = all.size(); rank < count; ++rank) {
    all.push_back(all[rank]);
    all.back().form = Form::specialised;
  }
  return all;
}

}  // namespace mma

void offer_mma(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace mma;
  if (auto reason = why_not_tensor_cores(gpu, problem)) return candidates.refuse(family, std::move(*reason));

  // Where WGMMA takes the problem, this family only wins the smallest sizes, and needs no standby.
  const bool is_first = candidates.all.empty();
  const ProblemTraits traits{gpu, problem, candidates};
  if (!is_first && traits.is_bf16x3) return candidates.refuse(family, "WGMMA splits f32 at less cost");
  std::vector<Candidate> all;
  for (const Variant& variant : usable_variants(gpu, traits, candidates)) {
    all.push_back(candidate_for(gpu, problem, traits, variant, candidates));
    const bool is_standby = variant.tiling.tile_m == standby_tile && variant.tiling.tile_n == standby_tile;
    if (is_first && is_standby) candidates.add_standby(all.back());
    if (!candidates.wanted.empty()) continue;
    if (const auto split = with_split_k(gpu, traits, variant, {2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128}))
      all.push_back(candidate_for(gpu, problem, traits, *split, candidates));
  }
  candidates.add_best(std::move(all), is_first ? trials : 1);
}

}  // namespace baton::cuda
