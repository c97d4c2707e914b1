// Attention in one kernel on the warp-level tensor-core instructions, for compute capability 8.0 and later.
#include "cuda/routes/product.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view attention_family = "cuda.attention";

/// The sums and the scores that one lane can hold beside its fragments and its masks.
constexpr int most_held_values = 136;

constexpr std::size_t specialised_attentions = 4;

struct AttentionVariant {
  int tile_m;
  int step_keys;
  int warps_m;
  int parts;  ///< Warps that share a step's keys. They shorten the way through a block where there are few.

  int threads() const { return warps_m * parts * warp_size; }
};

constexpr std::array attention_variants{
    AttentionVariant{128, 64, 8, 1}, AttentionVariant{128, 32, 4, 1}, AttentionVariant{64, 64, 4, 1},
    AttentionVariant{64, 16, 4, 1},  AttentionVariant{32, 128, 2, 4}, AttentionVariant{16, 128, 1, 4},
};

/// The host's side of the sizes in kernels/attention.cu.
struct AttentionShape : AttentionVariant {
  AttentionShape(const Problem& problem, const AttentionVariant& variant)
      : AttentionVariant(variant),
        batches(element_count(problem.shape.slice(0, problem.shape.size() - 2))),
        m(problem.shape[problem.shape.size() - 2]),
        n(problem.as<Attention>()->key.shape.back()),
        key_size(problem.as<Attention>()->query.shape.back()),
        value_size(problem.shape.back()) {}

  int64_t steps() const { return ceil_div(n, step_keys); }
  int64_t blocks() const { return batches * ceil_div(m, tile_m); }
  int64_t held_values() const { return tile_m / warps_m * (round_up(value_size, 16) + step_keys / parts) / warp_size; }

  static int64_t row_bytes(int64_t size) { return round_up(size, 16) * 2 + full_alignment; }
  int64_t step_bytes() const { return step_keys * (row_bytes(key_size) + row_bytes(value_size)); }
  int64_t closing_bytes() const { return int64_t{parts} * tile_m * (round_up(value_size, 16) + 8 + 2) * sizeof(float); }
  int64_t shared_bytes() const {
    return std::max(tile_m * row_bytes(key_size) + std::min<int64_t>(steps(), 2) * step_bytes(), closing_bytes());
  }

  int64_t batches, m, n, key_size, value_size;
};

bool has_aligned_heads(const Problem& problem, const Source& source) {
  const std::optional<int> input = plain_input(source);
  if (!input) return false;
  Operand heads = problem.inputs[*input];
  if (&source == &problem.as<Attention>()->key) std::swap(heads.strides[heads.rank() - 2], heads.strides.back());
  return is_vector(heads, full_alignment / size_of(heads.dtype));
}

Kernel attention_kernel(const KernelSpec& spec, const AttentionShape& shape) {
  const Attention& attention = *spec.problem.as<Attention>();
  KernelWriter kernel{spec, "attention"};
  write_warp_mma(kernel);
  kernel.type("Accumulator", DType::f32);
  kernel.setting("tile_m", shape.tile_m);
  kernel.setting("step_keys", shape.step_keys);
  kernel.setting("warps_m", shape.warps_m);
  kernel.setting("parts", shape.parts);
  kernel.setting("key_size", shape.key_size);
  kernel.setting("value_size", shape.value_size);
  kernel.setting("closing_bytes", shape.closing_bytes());
  kernel.setting("zeroes_masked_rows", attention.zeroes_masked_rows);
  kernel.setting("zeroes_nan_rows", attention.zeroes_nan_rows);
  kernel.setting("has_whole_steps", spec.form == Form::specialised && shape.n % shape.step_keys == 0);
  kernel.size("m", shape.m);
  kernel.size("n", shape.n);
  kernel.size("steps", shape.steps());
  kernel.divisor("tiles_in_batch", ceil_div(shape.m, shape.tile_m));
  kernel.reaches(shape.blocks());

  const Dims runs{spec.problem.shape.size() - 2, 1, 1};
  for (const auto& [name, source] :
       {std::pair{"Queries", &attention.query}, {"Keys", &attention.key}, {"Values", &attention.value}}) {
    ExprWriter heads{kernel, name, {source->shape, runs}};
    heads.address(*plain_input(*source));
    heads.finish();
  }
  // Masks are read an element at a time, so that one kernel serves odd and even lengths.
  write_source(kernel, "Scores", {attention.score, attention.score_shape()}, runs);
  write_outputs(kernel, 8);
  return kernel.finish({.blocks = shape.blocks(), .threads = shape.threads(), .shared_bytes = shape.shared_bytes()});
}

/// A step is bound by a multiprocessor's work, or else by one warp's way through it. The figures are cycles, fitted to
/// 54 trials on an H200, whose times they give to about 10%.
double attention_seconds(const Gpu& gpu, const Problem& problem, const AttentionShape& shape) {
  constexpr double score = 0.25;
  constexpr double byte_copied = 0.025;
  constexpr double least_step = 740;
  constexpr double byte_of_a_thread = 5.4;
  constexpr double sum_written = 0.24;
  constexpr double tall_warps = 1.1;  // They take twice the registers, so fewer blocks share a multiprocessor.
  const auto bytes = static_cast<double>(2 * shape.step_keys * (shape.key_size + shape.value_size));
  const auto rounds = static_cast<double>(ceil_div(shape.blocks(), gpu.multiprocessors));
  const double busy = (shape.tile_m * shape.step_keys * score + bytes * byte_copied) *
                      (shape.tile_m > 16 * shape.warps_m ? tall_warps : 1);
  const double alone = least_step + bytes * byte_of_a_thread / shape.threads();
  const double closing = static_cast<double>(shape.value_size) * shape.tile_m * shape.parts * sum_written;
  const double cycles = static_cast<double>(shape.steps()) * std::max(rounds * busy, alone) + rounds * closing;
  return std::max(streaming_seconds(gpu, problem), kernel_latency + cycles / gpu.clock_rate);
}

}  // namespace

void offer_attention(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const auto refuse = [&](std::string reason) { candidates.refuse(attention_family, std::move(reason)); };
  const std::vector<const Source*> sources = sources_of(problem);
  if (gpu.version < 80) return refuse("needs compute capability 8.0");
  if (size_of(sources.front()->dtype()) != 2) return refuse("needs f16 or bf16");
  if (!std::ranges::all_of(sources, [&](const Source* source) { return has_aligned_heads(problem, *source); })) {
    return refuse("needs plain sources in which each head is contiguous, and aligned to 16 bytes");
  }

  std::vector<Candidate> all;
  for (const AttentionVariant& variant : attention_variants) {
    const AttentionShape shape{problem, variant};
    if (shape.key_size == 0 || shape.held_values() > most_held_values || shape.shared_bytes() > gpu.shared_bytes)
      continue;
    all.push_back(
        {.name = formatted("{}/{}x{},p{}", attention_family, shape.tile_m, shape.step_keys, shape.parts),
         .seconds = attention_seconds(gpu, problem, shape),
         .tensor_cores = true,
         .write = [shape](const KernelSpec& spec) { return KernelSequence{{attention_kernel(spec, shape)}}; }});
  }
  if (all.empty()) return refuse("needs heads of 1 to 256 elements");
  // Every general form stays on offer, so that whichever is compiled can serve a new length.
  std::ranges::stable_sort(all, {}, &Candidate::seconds);
  for (std::size_t rank = 0; rank < all.size(); ++rank)
    rank < specialised_attentions ? candidates.add_both_forms(all[rank]) : candidates.add(all[rank]);
}

}  // namespace baton::cuda
