// The family of kernels/block_matvec.cu. It takes a Matmul, or a Chain of a Reduce and a Matmul.
#include "cuda/routes/block_quantised.hpp"
#include "cuda/routes/reduce.hpp"
#include "problem/chain.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace block_matvec {
namespace {

constexpr std::string_view family = "cuda.block_matvec";
constexpr int vector_width = BlockQuantised::block_multiple;

/// With more rows, the inputs of a prologue take too many registers.
constexpr int most_rows_with_prologue = 4;

struct Variant {
  int tile_rows;
  int warps;
  int split_k;  ///< Among a block's warps.
  int most_stages;

  int64_t tile_columns() const { return warps / split_k * BlockQuantised::panel_columns; }
  int64_t blocks(const ProductSize& size) const {
    return ceil_div(size.m, tile_rows) * ceil_div(size.n, tile_columns());
  }
  int64_t k_tiles_of_warp(const ProductSize& size) const { return ceil_div(size.k, weight_tile_depth * split_k); }

  /// Half of the shared memory is left to the next kernel, for its own weights.
  int stages(const Gpu& gpu, const ProductSize& size, const BlockQuantised& format) const {
    const int64_t room = std::max<int64_t>(gpu.shared_bytes / 2 / (warps * weight_stage_bytes(format)), 1);
    return static_cast<int>(std::min({int64_t{most_stages}, k_tiles_of_warp(size), room}));
  }
};

constexpr auto variants = std::to_array<Variant>({
    {1, 8, 8, 4},
    {1, 8, 4, 4},
    {1, 8, 2, 4},
    {1, 4, 4, 4},
    {1, 4, 2, 2},
    {1, 16, 16, 2},
    {4, 8, 8, 4},
    {4, 8, 2, 4},
    {8, 8, 8, 4},
    {8, 8, 2, 4},
});

/// The prologue and the product. A Matmul alone gets a Reduce without reductions, which computes its `a`.
std::pair<KernelSpec, KernelSpec> halves_of(const KernelSpec& spec) {
  if (spec.problem.as<Chain>() != nullptr) return {leader_spec(spec), follower_spec(spec)};
  const Source& a = spec.problem.as<Matmul>()->a;
  const Operand link{row_major(a.shape), a.dtype()};
  KernelSpec product = spec;
  product.places.emplace(product.places.begin() + std::ssize(spec.problem.inputs));
  add_input(product.problem, link);
  return {spec.with({Reduce{}, a.shape, spec.problem.inputs, {{a.value, link}}}, product.places), product};
}

Kernel kernel_of(const KernelSpec& spec, const BlockQuantised& format, const Variant& variant) {
  const auto [prologue, product] = halves_of(spec);
  const ProductSize size = product_size(product.problem);
  const auto* chain = spec.problem.as<Chain>();
  const int stages = variant.stages(spec.gpu, size, format);

  KernelWriter kernel{prologue, "block_matvec"};
  kernel.setting("reductions", prologue.problem.as<Reduce>()->reductions.size());
  kernel.setting("keeps_link", chain != nullptr && chain->keeps_link);
  write_reductions(kernel, prologue.problem, {prologue.problem.shape, {1, 1}, vector_width}, VectorsSpan::elements);

  kernel.continue_with(product);
  write_warp_mma(kernel);
  const bool b_is_constant = write_block_weights(kernel, format);
  write_weight_pipeline(kernel, format, 0, stages);
  kernel.setting("tile_rows", variant.tile_rows);
  kernel.setting("warps", variant.warps);
  kernel.setting("split_k", variant.split_k);
  kernel.size("k_tiles", ceil_div(size.k, weight_tile_depth));
  kernel.divisor("row_blocks", ceil_div(size.m, variant.tile_rows));
  write_outputs(kernel, 1);
  return kernel.finish(
      {variant.blocks(size), variant.warps * warp_size, 1, weight_stage_bytes(format) * variant.warps * stages},
      b_is_constant);
}

/// The blocks that fit beside the kernel before have their weights when it ends, and are bound by their instructions.
/// Any others wait for the memory. Fitted to a decoder's layers on an H200.
double seconds_of(const Gpu& gpu, const Problem& product, const BlockQuantised& format, const Variant& variant,
                  std::size_t reductions) {
  constexpr double instructions_per_cycle = 2.8;
  constexpr double instructions_of_a_warp = 250;
  constexpr double cycles_of_a_lone_tile = 400;
  constexpr double reload_latency = 1e-6;
  constexpr double reduction_latency = 0.15e-6;
  constexpr int64_t most_prefetching_warps = 32;
  const ProductSize size = product_size(product);
  const int64_t tiles = variant.k_tiles_of_warp(size);
  const int stages = variant.stages(gpu, size, format);
  const auto passes = static_cast<double>(reductions);
  const double tile_instructions = 220 + variant.tile_rows * (20 + (passes > 0 ? 30 + 25 * passes : 0));
  const int64_t blocks = ceil_div(variant.blocks(size), gpu.multiprocessors);
  // Blocks start wherever the kernel before leaves room, so some multiprocessor gets one more than its share.
  const double issuing = static_cast<double>((blocks + 1) * variant.warps) *
                         (static_cast<double>(tiles) * tile_instructions + instructions_of_a_warp) /
                         (instructions_per_cycle * gpu.clock_rate);
  const double waiting = static_cast<double>(tiles) * cycles_of_a_lone_tile / gpu.clock_rate +
                         static_cast<double>(ceil_div(tiles, stages) - 1) * reload_latency;
  const double streaming = cost_of(product).bytes / performance_of(gpu).bandwidth;
  const double late = blocks * variant.warps > most_prefetching_warps ? streaming : streaming / 4;
  return kernel_latency + passes * reduction_latency + overlapped({issuing, waiting, late}, 2);
}

}  // namespace
}  // namespace block_matvec

void offer_block_matvec(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace block_matvec;
  const auto* chain = problem.as<Chain>();
  const std::optional<Problem> follower = chain != nullptr ? std::optional{follower_of(problem)} : std::nullopt;
  const Problem& product = follower ? *follower : problem;
  const std::optional<BlockQuantised> format = block_quantised_b(product);
  if (!format) return;
  if (auto reason = why_not_weight_pipeline(gpu, product, *format))
    return candidates.refuse(family, std::move(*reason));

  const std::size_t reductions = chain != nullptr ? std::get<Reduce>(chain->leader).reductions.size() : 0;
  std::vector<Candidate> all;
  for (const Variant& variant : variants) {
    if (chain != nullptr && variant.tile_rows > most_rows_with_prologue) continue;
    all.push_back(
        {.name = formatted("{}/{}x{},k{}", family, variant.tile_rows, variant.tile_columns(), variant.split_k),
         .seconds = candidates.predict([&] { return seconds_of(gpu, product, *format, variant, reductions); }),
         .tensor_cores = true,
         .write = [variant, format](const KernelSpec& spec) {
           return KernelSequence{{kernel_of(spec, *format, variant)}};
         }});
  }
  candidates.add_best(std::move(all), 4);
}

}  // namespace baton::cuda
