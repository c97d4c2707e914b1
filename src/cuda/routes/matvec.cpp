// The family of kernels/matvec.cu. It takes a Matmul, or a Chain of a Reduce or a Map and a Matmul.
#include <cmath>

#include "cuda/routes/block_quantised.hpp"
#include "cuda/routes/reduce.hpp"
#include "problem/chain.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace matvec {
namespace {

constexpr std::string_view family = "cuda.matvec";
constexpr int vector_width = BlockQuantised::block_multiple;
constexpr int64_t panel_columns = BlockQuantised::panel_columns;

/// Nothing for 16-bit weights.
using Format = std::optional<BlockQuantised>;

// A block's warps.
constexpr int consumers = 8;
constexpr int producers = 4;

// For each block, measured on an H200. The bytes in flight keep the memory busy without a long queue, and the next
// kernel takes about as long to start as the last ones take to load.
constexpr int64_t first_window_bytes = 28 << 10;
constexpr int64_t later_window_bytes = 56 << 10;
constexpr int64_t bytes_after_trigger = 112 << 10;
constexpr int64_t prefetch_reach_bytes = 300 << 10;

/// How the kernel divides a product, with `tile_rows` rows to a block.
struct Schedule {
  Schedule(const Gpu& gpu, const ProductSize& size, const Format& format, int rows)
      : tile_rows(rows), k_tiles(ceil_div(size.k, weight_tile_depth)) {
    // Some multiprocessors load faster than others, so a large product takes many blocks, which go where there is room.
    const int64_t most_panels = tile_rows <= 2 ? 4 : 2;
    const int64_t panels = ceil_div(size.n, panel_columns);
    block_panels = std::min(ceil_div(panels, gpu.multiprocessors), most_panels);
    blocks = ceil_div(panels, block_panels) * ceil_div(size.m, tile_rows);
    // The memory is fastest when neighbouring items are neighbours along k, so 16-bit weights win a tie for a split.
    for (int64_t split = 2; split <= consumers; split *= 2) {
      if (items_with(split) < items() + (format ? 0 : 1)) split_k = split;
    }

    // As in kernels/dense_stage.cuh and kernels/matvec_prologue.cuh. A stage has two mbarriers.
    stage_bytes = format ? weight_stage_bytes(*format) : panel_columns * (2 * weight_tile_depth + 32) + full_alignment;
    a_bytes = 2 * (k_tiles * weight_tile_depth + 32) * tile_rows;
    const int64_t partial_sums = block_panels * panel_columns * split_k * tile_rows;
    const int64_t other_bytes =
        a_bytes + round_up(partial_sums * size_of(DType::f32) + consumers * 2 * reduction_state_bytes, 1024);
    // If it can, a block takes at most half of the shared memory, so that the next kernel's fits beside it.
    const int64_t room = (gpu.shared_bytes / 2 - 512 - other_bytes) / stage_bytes / producers * producers;
    stages = std::clamp<int64_t>(room, consumers, items());
    fits = stages * stage_bytes + other_bytes <= gpu.shared_bytes;
  }

  int64_t items() const { return items_with(split_k); }

  int tile_rows;
  int64_t k_tiles;
  int64_t block_panels = 0;
  int64_t blocks = 0;
  int64_t split_k = 1;
  int64_t stage_bytes = 0;
  int64_t a_bytes = 0;
  int64_t stages = 0;
  bool fits = false;

 private:
  int64_t items_with(int64_t split) const {
    return round_up(block_panels * split, consumers) * ceil_div(k_tiles, split);
  }
};

/// The prologue, as a Reduce that may have no reductions, and the product. A Matmul's prologue computes its `a`.
std::pair<KernelSpec, KernelSpec> halves_of(const KernelSpec& spec) {
  if (spec.problem.as<Chain>() != nullptr) {
    KernelSpec prologue = leader_spec(spec);
    if (prologue.problem.as<Map>() != nullptr) prologue.problem.kind = Reduce{};
    return {prologue, follower_spec(spec)};
  }
  const Source& a = spec.problem.as<Matmul>()->a;
  const Operand link{row_major(a.shape), a.dtype()};
  KernelSpec product = spec;
  product.places.emplace(product.places.begin() + std::ssize(spec.problem.inputs));
  add_input(product.problem, link);
  return {spec.with({Reduce{}, a.shape, spec.problem.inputs, {{a.value, link}}}, product.places), product};
}

void write_dense_weights(KernelWriter& kernel) {
  const KernelSpec& spec = kernel.spec();
  const ProductSize size = product_size(spec.problem);
  const Matrix b = *matrix_of(spec.problem, 1);
  const Operand& weights = spec.problem.inputs[b.input];
  kernel.setting("b_is_constant", weights.constant);
  kernel.size("m", size.m);
  kernel.size("n", size.n);
  kernel.size("b_pitch", b.pitch);
  kernel.pointer("b", weights.dtype, spec.places[b.input]);
  kernel.reaches(reach_of(weights).last - reach_of(weights).first);
}

void write_ring(KernelWriter& kernel, const Schedule& schedule) {
  const Gpu& gpu = kernel.spec().gpu;
  kernel.setting("consumers", consumers);
  kernel.setting("producers", producers);
  kernel.setting("stages", schedule.stages);
  kernel.setting("ring_bytes", schedule.stages * schedule.stage_bytes);
  const auto window_of = [&](int64_t bytes) {
    return std::min(round_up(bytes / schedule.stage_bytes, producers), schedule.stages);
  };
  kernel.setting("first_window", window_of(first_window_bytes));
  kernel.setting("later_window", window_of(later_window_bytes));
  kernel.setting("items_after_trigger", bytes_after_trigger / schedule.stage_bytes);
  kernel.setting("prefetch_reach", prefetch_reach_bytes / schedule.stage_bytes);
  // Less than half of what the memory takes for one item of every producer.
  const auto bytes = static_cast<double>(schedule.stage_bytes * producers * gpu.multiprocessors);
  kernel.size("prefetch_cycles", std::lround(0.4 * bytes / performance_of(gpu).bandwidth * gpu.clock_rate));
}

Kernel kernel_of(const KernelSpec& spec, const Format& format, const Schedule& schedule) {
  const auto [prologue, product] = halves_of(spec);
  const ProductSize size = product_size(product.problem);
  const auto* chain = spec.problem.as<Chain>();

  KernelWriter kernel{prologue, "matvec"};
  kernel.setting("reductions", prologue.problem.as<Reduce>()->reductions.size());
  kernel.setting("keeps_link", chain != nullptr && chain->keeps_link);
  write_reductions(kernel, prologue.problem, {prologue.problem.shape, {1, 1}, vector_width}, VectorsSpan::elements);

  kernel.continue_with(product);
  write_warp_mma(kernel);
  // The weights' k is the same at all sizes. Compiling it in removes the checks from every step.
  kernel.fixed_size("k", size.k);
  kernel.fixed_size("k_tiles", schedule.k_tiles);
  if (format) kernel.fixed_size("blocks", ceil_div(size.k, format->block_size));
  format ? write_block_weights(kernel, *format) : write_dense_weights(kernel);
  const int64_t team_depth = int64_t{consumers} * warp_size / schedule.tile_rows * vector_width;
  kernel.setting("kept_groups", std::min<int64_t>(ceil_div(size.k, team_depth), 4));
  kernel.setting("tile_rows", schedule.tile_rows);
  kernel.setting("block_panels", schedule.block_panels);
  kernel.setting("split_k", schedule.split_k);
  write_ring(kernel, schedule);
  kernel.divisor("row_blocks", ceil_div(size.m, schedule.tile_rows));
  write_outputs(kernel, 1);
  return kernel.finish({schedule.blocks, (consumers + producers) * warp_size, 1,
                        schedule.stages * schedule.stage_bytes + schedule.a_bytes});
}

/// The weights that fit in the ring arrive while the kernels before run. Fitted to a decoder's layers on an H100.
double seconds_of(const Gpu& gpu, const Problem& problem, const Problem& product, const Format& format,
                  const Schedule& schedule) {
  constexpr double prologue_seconds = 0.3e-6;
  constexpr double instructions_per_cycle = 2.5;
  const auto rows = static_cast<double>(schedule.tile_rows);
  const double functions =
      function_count(problem.as<Chain>() != nullptr ? all_values(leader_of(problem)) : std::vector<Expr>{});
  const double item_instructions = ((format ? 200 : 60) + 15 * rows) * static_cast<double>(schedule.items());
  const double prologue_instructions =
      rows * static_cast<double>(product_size(product).k) * (1 + functions) / warp_size;
  const auto waves = static_cast<double>(ceil_div(schedule.blocks, gpu.multiprocessors));
  const double issuing = waves * (prologue_seconds + (item_instructions + prologue_instructions) /
                                                         (instructions_per_cycle * gpu.clock_rate));
  const double late = 1 - 0.5 * static_cast<double>(schedule.stages) / (waves * static_cast<double>(schedule.items()));
  return kernel_latency + std::max(issuing, late * cost_of(product).bytes / performance_of(gpu).bandwidth);
}

/// Their k is compiled in, so they must be constant. After a prologue they may also be a table of tied embeddings.
bool has_dense_weights(const Problem& product, bool has_prologue) {
  const std::optional<Matrix> b = product.shape.size() == 2 ? matrix_of(product, 1) : std::nullopt;
  return b && b->is_k_major && is_16_bit(product.inputs[b->input].dtype) &&
         (has_prologue || product.inputs[b->input].constant);
}

}  // namespace
}  // namespace matvec

void offer_matvec(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace matvec;
  const bool is_chain = problem.as<Chain>() != nullptr;
  const std::optional<Problem> follower = is_chain ? std::optional{follower_of(problem)} : std::nullopt;
  const Problem& product = follower ? *follower : problem;
  const Format format = block_quantised_b(product);
  if (!format && !has_dense_weights(product, is_chain)) return;
  if (auto reason = why_not_weight_pipeline(gpu, product, format)) return candidates.refuse(family, std::move(*reason));

  const ProductSize size = product_size(product);
  std::vector<Candidate> all;
  for (const int tile_rows : {1, 2, 4, 8}) {
    const Schedule schedule{gpu, size, format, tile_rows};
    if (!schedule.fits) continue;
    const double seconds = candidates.predict([&] { return seconds_of(gpu, problem, product, format, schedule); });
    if (!format && !candidates.is_worth_a_trial(seconds)) continue;
    all.push_back({.name = formatted("{}/{}", family, tile_rows),
                   .seconds = seconds,
                   .tensor_cores = true,
                   .write = [schedule, format](const KernelSpec& spec) {
                     return KernelSequence{{kernel_of(spec, format, schedule)}};
                   }});
  }
  if (all.empty()) return candidates.refuse(family, "is only quick with a few rows that fit in shared memory");
  candidates.add_best(std::move(all), 2);
}

}  // namespace baton::cuda
