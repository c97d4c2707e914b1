#include "cuda/routes/attention.hpp"

#include <cmath>

namespace baton::cuda {
namespace {

using OptionName = std::pair<bool AttentionOptions::*, std::string_view>;
constexpr std::array option_names{
    OptionName{&AttentionOptions::packs_heads, ",gqa"}, OptionName{&AttentionOptions::splits_keys, ",split"},
    OptionName{&AttentionOptions::summarises_mask, ",summary"}, OptionName{&AttentionOptions::is_dynamic, ",dynamic"}};

constexpr int64_t max_head_size = 256;

/// Heads are packed only if each has at most this many queries. The masks are then bounded over so many rows.
constexpr int64_t max_packed_queries = 64;

constexpr int64_t max_splits = 64;

/// A summary has no bit for each score past this many, so that the workspace stays small beside the operands.
constexpr int64_t max_mask_bits = int64_t{1} << 29;

// Fitted on an H200, with the models of the two families.
namespace helper_times {
constexpr double prepass = 0.6e-6;
constexpr double summary = 0.9e-6;
constexpr double bytes_for_summarised_score = 10;
constexpr double combine = 2.1e-6;
constexpr double cached_share = 0.75;  // Of the memory's time, for operands that stay in the L2 cache.
}  // namespace helper_times

/// With fewer key tiles, neither splitting them nor skipping some makes up for a helper kernel.
constexpr int64_t least_key_tiles_for_helpers = 3;

int64_t queries_of(const Problem& problem) { return problem.shape[problem.shape.size() - 2]; }

bool can_pack_heads(const Problem& problem) {
  const int axis = problem.shape.size() - 3;
  return axis >= 0 && queries_of(problem) <= max_packed_queries && heads_of(problem, 1).strides[axis] == 0 &&
         heads_of(problem, 2).strides[axis] == 0;
}

double distinct_bytes(const Operand& operand) {
  double bytes = size_of(operand.dtype);
  for (int axis = 0; axis < operand.rank(); ++axis)
    bytes *= operand.strides[axis] == 0 ? 1 : static_cast<double>(operand.shape[axis]);
  return bytes;
}

double key_bytes_of(const Problem& problem) {
  return distinct_bytes(heads_of(problem, 1)) + distinct_bytes(heads_of(problem, 2));
}

/// The flags of each tile, as [batches, row tiles, key tiles]. It has one entry along the axes that the masks ignore.
struct MaskSummary {
  MaskSummary(const Problem& problem, const AttentionMasks& masks, const AttentionTiling& tiling)
      : batch_shape(problem.shape.slice(0, tiling.batch_axes)), last_axis(tiling.batch_axes) {
    while (first_axis < last_axis && !masks.varies_along(first_axis)) ++first_axis;
    while (last_axis > first_axis && !masks.varies_along(last_axis - 1)) --last_axis;
    for (int axis = tiling.batch_axes; axis < problem.shape.size() - 1; ++axis)
      row_tiles = masks.varies_along(axis) ? tiling.row_tiles() : row_tiles;
    tiles = element_count(batch_shape.slice(first_axis, last_axis)) * row_tiles * tiling.key_tiles();
    const int64_t bits = tiles * tiling.tile_m * round_up(tiling.tile_n, 32);
    bit_bytes = bits <= max_mask_bits ? bits / 8 : 0;
  }

  void write(KernelWriter& kernel) const {
    write_batch_run(kernel, "summary", batch_shape, first_axis, last_axis);
    kernel.size("summary_row_tiles", row_tiles);
    kernel.reaches(tiles);
  }

  Dims batch_shape;
  int first_axis = 0, last_axis;
  int64_t row_tiles = 1;
  int64_t tiles = 0;
  int64_t bit_bytes = 0;
};

/// Writes the kernels of one route, which share their places in the workspace.
class AttentionWriter {
 public:
  AttentionWriter(const KernelSpec& spec, const AttentionTiling& tiling)
      : spec_(spec),
        attention_(*spec.problem.as<Attention>()),
        tiling_(tiling),
        masks_(spec.problem, tiling.packs_heads ? 2 : 1),
        summary_(spec.problem, masks_, tiling) {}

  KernelSequence write(const char* name, const AttentionPlanner::Completer& complete) {
    if (tiling_.summarises_mask) {
      summary_place_ = sequence_.workspace.reserve(summary_.tiles);
      mask_bits_ = sequence_.workspace.reserve(summary_.bit_bytes);
    }
    if (tiling_.is_dynamic) counter_ = sequence_.workspace.reserve(sizeof(std::int32_t));
    if (tiling_.summarises_mask || tiling_.is_dynamic) sequence_.kernels.push_back(prepass());

    const KernelSpec main = tiling_.splits_keys ? partial_spec() : spec_;
    KernelWriter kernel{main, name};
    write_tiles(kernel);
    const Dims runs = tiling_.splits_keys ? Dims{1, 1, 1} : tiling_.runs();
    const Geometry geometry = complete(kernel, {main.problem.outputs.front().operand.shape, runs});
    sequence_.kernels.push_back(kernel.finish(geometry));
    if (tiling_.splits_keys) sequence_.kernels.push_back(combine(main.places.back()));
    return std::move(sequence_);
  }

 private:
  int64_t partial_pitch() const { return round_up(tiling_.value_size, 8); }

  /// Its one output takes each split's weighted values into the workspace.
  KernelSpec partial_spec() {
    const int64_t batches = tiling_.splits * tiling_.batches;
    const int64_t pitch = partial_pitch();
    const Operand partials{{{batches, tiling_.m, tiling_.value_size}, {tiling_.m * pitch, pitch, 1}}, DType::f32};
    KernelSpec partial = spec_;
    partial.problem.outputs = {{Expr::result(0, DType::f32), partials}};
    partial.places.resize(spec_.problem.inputs.size());
    partial.places.push_back(sequence_.workspace.reserve(batches * tiling_.m * pitch * size_of(DType::f32)));
    split_rows_ = sequence_.workspace.reserve(batches * tiling_.m * 2 * size_of(DType::f32));
    return partial;
  }

  void write_score_function(KernelWriter& kernel, const Name& name, const Expr& value, int width = 1) const {
    write_source(kernel, name, {value, attention_.score_shape()}, tiling_.runs(), width);
  }

  void write_softmax(KernelWriter& kernel) const {
    kernel.flag("BATON_SPLIT_KV", tiling_.splits_keys);
    write_online_softmax(kernel, attention_);
    kernel.setting("value_size", tiling_.value_size);
    kernel.size("m", tiling_.m);
    tiling_.splits_keys ? kernel.size("splits", tiling_.splits) : kernel.fixed_size("splits", 1);
    if (tiling_.splits_keys) kernel.pointer("split_rows", DType::f32, split_rows_);
  }

  /// What the pre-pass shares with the main kernel.
  void write_schedule(KernelWriter& kernel) const {
    kernel.flag("BATON_MASK_SUMMARY", tiling_.summarises_mask);
    kernel.flag("BATON_DYNAMIC_SCHEDULE", tiling_.is_dynamic);
    kernel.setting("tile_m", tiling_.tile_m);
    kernel.setting("tile_n", tiling_.tile_n);
    kernel.size("n", tiling_.n);
    if (tiling_.is_dynamic) kernel.pointer("claimed_tiles", DType::i32, counter_);
    if (!tiling_.summarises_mask) return;
    kernel.pointer("summary", DType::u8, summary_place_);
    kernel.pointer("mask_bits", DType::i32, mask_bits_);
  }

  /// See `query_tile_at`. Blocks that claim tiles as they come free end together if each has two to a section. A static
  /// schedule is balanced only by one section, in which the tiles get shorter throughout.
  int64_t batches_in_section() const {
    if (tiling_.is_persistent && !tiling_.is_dynamic) return tiling_.batches;
    const double cached_share = static_cast<double>(spec_.gpu.cache_bytes) / 2 / key_bytes_of(spec_.problem);
    const int64_t wanted =
        std::max(static_cast<int64_t>(static_cast<double>(tiling_.batches) * std::min(cached_share, 1.0)),
                 ceil_div(2 * tiling_.slots, tiling_.row_tiles()));
    return ceil_div(tiling_.batches, ceil_div(tiling_.batches, wanted));
  }

  /// Each argument that a short kernel reads can cost it a miss in the constant cache, so it gets only what it needs.
  void write_tile_order(KernelWriter& kernel, bool classifies_tiles) const {
    kernel.flag("BATON_CLASSIFIES_TILES", classifies_tiles);
    if (tiling_.splits_keys) {
      kernel.size("batches", tiling_.batches);
      kernel.divisor("split_divisor", tiling_.splits);
    }
    const int64_t section = classifies_tiles ? batches_in_section() : 1;
    kernel.divisor("tiles_in_section", section * tiling_.row_tiles());
    if (!classifies_tiles) return;
    kernel.size("row_tiles", tiling_.row_tiles());
    kernel.size("batches_in_section", section);
    kernel.size("whole_sections", tiling_.batches / section);
    kernel.divisor("section_divisor", section);
    kernel.divisor("last_section_divisor", tiling_.batches % section);
  }

  void write_tiles(KernelWriter& kernel) const {
    const bool classifies_tiles = tiling_.summarises_mask || masks_.compares_positions();
    const bool is_specialised = spec_.form == Form::specialised;
    write_warp_mma(kernel);
    write_softmax(kernel);
    write_schedule(kernel);
    kernel.type("Accumulator", DType::f32);
    kernel.setting("key_size", tiling_.key_size);
    kernel.setting("packs_heads", tiling_.packs_heads);
    kernel.setting("has_lazy_softmax", tiling_.has_lazy_softmax);
    kernel.setting("has_unmasked_path", classifies_tiles || (tiling_.has_lazy_softmax && !masks_.has_masks()));
    kernel.setting("has_whole_key_tiles", is_specialised && tiling_.n % tiling_.tile_n == 0);
    kernel.size("key_tiles", tiling_.key_tiles());
    kernel.reaches(tiling_.tiles());
    write_tile_order(kernel, classifies_tiles);

    // The general form reads masks an element at a time, so that one kernel serves odd and even lengths.
    write_score_function(kernel, "Score", attention_.score, is_specialised && tiling_.n % 2 == 0 ? 2 : 1);
    write_score_function(kernel, "Unmasked", masks_.unmasked());
    write_score_function(kernel, "Scale", masks_.scale());
    const bool tests_own_keys = tiling_.summarises_mask || (classifies_tiles && masks_.has_finite_fill());
    kernel.flag("BATON_TESTS_OWN_KEYS", tests_own_keys);
    if (tests_own_keys) write_score_function(kernel, "ScoreFlags", masks_.tile_flags(1, 1));
    if (tiling_.summarises_mask) return summary_.write(kernel);
    const int64_t rows = tiling_.packs_heads ? max_packed_queries : tiling_.tile_m;
    if (classifies_tiles) write_score_function(kernel, "TileFlags", masks_.tile_flags(rows, tiling_.tile_n));
  }

  Kernel prepass() const {
    const int threads = tiling_.summarises_mask ? 512 : warp_size;
    KernelWriter kernel{spec_, "attention_prepass"};
    kernel.setting("threads", threads);
    write_schedule(kernel);
    if (!tiling_.summarises_mask) return kernel.finish({1, threads});
    kernel.size("has_mask_bits", summary_.bit_bytes > 0 ? 1 : 0);
    kernel.size("m", tiling_.m);
    kernel.size("batch_step", element_count(summary_.batch_shape.slice(summary_.last_axis, tiling_.batch_axes)));
    kernel.divisor("row_tile_divisor", summary_.row_tiles);
    kernel.divisor("key_tile_divisor", tiling_.key_tiles());
    kernel.reaches(std::max(summary_.tiles, tiling_.batches));
    write_score_function(kernel, "TileFlags", masks_.tile_flags(1, 1));
    return kernel.finish({summary_.tiles, threads});
  }

  Kernel combine(Location partials) const {
    constexpr int threads = 128;
    constexpr int lanes_per_vector = 4;
    const Dims& shape = spec_.problem.shape;
    const int64_t rows = tiling_.batches * tiling_.m;
    const int width = std::min(vector_width(spec_.problem.outputs.front().operand), 4);
    const int64_t vectors_in_row = ceil_div(tiling_.value_size, width);
    KernelWriter kernel{spec_, "attention_combine"};
    write_softmax(kernel);
    kernel.setting("threads", threads);
    kernel.setting("pitch", partial_pitch());
    kernel.setting("vectors_in_row", vectors_in_row);
    kernel.pointer("partials", DType::f32, partials);
    kernel.size("rows", rows);
    kernel.reaches(tiling_.splits * rows * partial_pitch());
    write_attention_outputs(kernel, {shape, {shape.size() - 1, 1}, width});
    return kernel.finish({ceil_div(rows * vectors_in_row * lanes_per_vector, threads), threads});
  }

  const KernelSpec& spec_;
  const Attention& attention_;
  const AttentionTiling& tiling_;
  AttentionMasks masks_;
  MaskSummary summary_;
  KernelSequence sequence_;
  Location summary_place_, mask_bits_, counter_, split_rows_;
};

}  // namespace

std::string AttentionOptions::label() const {
  std::string text;
  for (const auto& [option, name] : option_names) text += this->*option ? name : "";
  return text;
}

AttentionOptions AttentionOptions::named_in(std::string_view route) {
  AttentionOptions options;
  for (const auto& [option, name] : option_names) options.*option = route.find(name) != std::string_view::npos;
  return options;
}

AttentionTiling::AttentionTiling(const Problem& problem, const AttentionTile& tile, const AttentionOptions& options)
    : AttentionTile(tile),
      AttentionOptions(options),
      batch_axes(problem.shape.size() - (packs_heads ? 3 : 2)),
      batches(element_count(problem.shape.slice(0, batch_axes))),
      m(element_count(problem.shape.slice(batch_axes, problem.shape.size() - 1))),
      n(problem.as<Attention>()->key.shape.back()),
      key_size(problem.as<Attention>()->query.shape.back()),
      value_size(problem.shape.back()) {
  if (!splits_keys) return;
  // Of the counts that give the longest split the same length, the least.
  const int64_t most = std::clamp(slots / tiles(), int64_t{1}, std::min(key_tiles(), max_splits));
  splits = ceil_div(key_tiles(), ceil_div(key_tiles(), most));
}

AttentionPlanner::AttentionPlanner(const Gpu& gpu, const Problem& problem, const Candidates& candidates)
    : gpu_(gpu), problem_(problem), candidates_(candidates) {
  if (!candidates.wanted.empty()) return;
  masks_.emplace(problem);
  bytes_ = cost_of(problem).bytes;
}

AttentionPlanner::Steps AttentionPlanner::steps_of(const AttentionTiling& tiling) const {
  const auto all = static_cast<double>(tiling.key_tiles());
  const auto splits = static_cast<double>(tiling.splits);
  const bool loads_masks = masks_->reads_tensor() && !tiling.summarises_mask;
  const bool classifies_tiles = tiling.summarises_mask || masks_->compares_positions();
  const bool is_causal = classifies_tiles && masks_->varies_along(problem_.shape.size() - 2);
  const auto rows_above_last_tile = std::max<int64_t>(std::min(queries_of(problem_), tiling.n) - tiling.tile_m, 0);
  const double visited = all - (is_causal ? static_cast<double>(rows_above_last_tile) / tiling.tile_n / 2 : 0);
  const auto on_diagonal = static_cast<double>(is_causal ? ceil_div(tiling.tile_m, tiling.tile_n) : 0);
  const double masked = loads_masks || (masks_->has_masks() && !classifies_tiles) ? visited : on_diagonal;
  return {std::max(visited / splits, 1.0), std::ceil(all / splits), std::min(masked, visited) / splits, loads_masks};
}

double AttentionPlanner::memory_seconds(const AttentionTiling& tiling) const {
  const auto cache_bytes = static_cast<double>(gpu_.cache_bytes);
  const double key_bytes = key_bytes_of(problem_);
  double bytes = bytes_ * (bytes_ < 0.6 * cache_bytes ? helper_times::cached_share : 1);
  // A static schedule under a mask takes the same rows of all batches together, so few of its tiles share their keys.
  const bool is_one_section =
      tiling.is_persistent && !tiling.is_dynamic && (tiling.summarises_mask || masks_->compares_positions());
  if (is_one_section && key_bytes > cache_bytes / 2) {
    const auto visited_keys = steps_of(tiling).mean * static_cast<double>(tiling.tile_n * tiling.tiles());
    const double requested = visited_keys * 2 * static_cast<double>(tiling.key_size + tiling.value_size);
    const double distinct_share =
        key_bytes / 2 /
        static_cast<double>((tiling.key_size + tiling.value_size) * tiling.n * std::max(tiling.slots, tiling.batches));
    bytes += std::max(requested * distinct_share - key_bytes, 0.0);
  }
  return bytes / performance_of(gpu_).bandwidth;
}

double AttentionPlanner::helper_seconds(const AttentionTiling& tiling) const {
  const double bandwidth = performance_of(gpu_).bandwidth;
  double seconds = tiling.is_dynamic || tiling.summarises_mask ? helper_times::prepass : 0;
  if (tiling.summarises_mask) {
    const int64_t scores = MaskSummary{problem_, *masks_, tiling}.tiles * tiling.tile_m * tiling.tile_n;
    seconds +=
        helper_times::summary + static_cast<double>(scores) * helper_times::bytes_for_summarised_score / bandwidth;
  }
  if (tiling.splits_keys) {
    const int64_t partials = tiling.splits * tiling.batches * tiling.m * tiling.value_size;
    seconds += helper_times::combine + static_cast<double>(partials) * 2 * sizeof(float) / bandwidth;
  }
  return seconds;
}

std::vector<AttentionTiling> AttentionPlanner::tilings(const AttentionTile& tile) const {
  const bool can_pack = can_pack_heads(problem_);
  if (!candidates_.wanted.empty()) {
    const AttentionOptions options = AttentionOptions::named_in(candidates_.wanted);
    if ((options.packs_heads && !can_pack) || (options.is_dynamic && !tile.is_persistent)) return {};
    return {{problem_, tile, options}};
  }
  std::vector<AttentionTiling> all{{problem_, tile, {}}};
  const auto also_with = [&](bool AttentionOptions::* option, const auto& might_pay) {
    for (std::size_t i = 0, count = all.size(); i < count; ++i) {
      AttentionOptions options = all[i];
      options.*option = true;
      const AttentionTiling tiling{problem_, tile, options};
      if (might_pay(tiling)) all.push_back(tiling);
    }
  };
  const bool is_long = all.front().key_tiles() >= least_key_tiles_for_helpers;
  if (can_pack) {
    also_with(&AttentionOptions::packs_heads,
              [&](const AttentionTiling& packed) { return packed.tiles() < all.front().tiles(); });
  }
  also_with(&AttentionOptions::splits_keys, [&](const AttentionTiling& split) { return is_long && split.splits > 1; });
  also_with(&AttentionOptions::summarises_mask,
            [&](const AttentionTiling&) { return is_long && masks_->reads_tensor(); });
  also_with(&AttentionOptions::is_dynamic, [&](const AttentionTiling& tiling) {
    return tile.is_persistent && tiling.tiles() > tile.slots &&
           (tiling.summarises_mask || masks_->compares_positions());
  });
  return all;
}

Candidate AttentionPlanner::candidate(const AttentionTiling& tiling, const std::string& name, const char* kernel,
                                      Completer complete, const std::function<double()>& model) const {
  const int launches = 1 + (tiling.splits_keys ? 1 : 0) + (tiling.summarises_mask || tiling.is_dynamic ? 1 : 0);
  const auto write = [tiling, kernel, complete = std::move(complete)](const KernelSpec& spec) {
    return AttentionWriter{spec, tiling}.write(kernel, complete);
  };
  return {.name = name + tiling.label(),
          .seconds = candidates_.predict([&] { return model() + helper_seconds(tiling); }),
          .tensor_cores = attends_on_tensor_cores(gpu_, problem_),
          .write = write,
          .queueing_seconds = launches * launch_queueing_seconds};
}

void add_ranked(Candidates& candidates, std::vector<Candidate> all, std::size_t specialised) {
  keep_best(all, all.size());
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const bool is_specialised = rank < specialised || !candidates.wanted.empty();
    is_specialised ? candidates.add_both_forms(std::move(all[rank])) : candidates.add(std::move(all[rank]));
  }
}

Operand heads_of(const Problem& problem, int source) {
  const Operand& operand = problem.inputs[*plain_input(*sources_of(problem)[source])];
  Dims axes = identity_axes(operand.rank());
  if (source == 1) std::swap(axes[axes.size() - 2], axes.back());
  return {permuted(operand, axes), operand.dtype, operand.alignment};
}

bool attends_on_tensor_cores(const Gpu& gpu, const Problem& problem) {
  return !why_not_on_this_gpu(gpu, problem.as<Attention>()->query.dtype());
}

std::optional<std::string> why_not_flash_attention(const Problem& problem) {
  const std::vector<const Source*> sources = sources_of(problem);
  const DType dtype = sources.front()->dtype();
  if (size_of(dtype) != 2 && dtype != DType::f32) return "needs f32, f16 or bf16";
  const int64_t key_size = sources.front()->shape.back();
  if (key_size == 0 || std::max(key_size, problem.shape.back()) > max_head_size)
    return formatted("needs heads of 1 to {} elements", max_head_size);
  for (int source = 0; source < 3; ++source) {
    if (!plain_input(*sources[source]) || !is_vector(heads_of(problem, source), full_alignment / size_of(dtype)))
      return "needs plain sources in which each head is contiguous, and aligned to 16 bytes";
  }
  return std::nullopt;
}

void write_online_softmax(KernelWriter& kernel, const Attention& attention) {
  // The lazy softmax has relative weights below 2^8, so those of 2^23 keys sum to less than 1.
  constexpr int bf16_weight_exponent = -31;
  kernel.setting("zeroes_masked_rows", attention.zeroes_masked_rows);
  kernel.setting("zeroes_nan_rows", attention.zeroes_nan_rows);
  kernel.setting("bounds_sums", attention.value.dtype() == DType::f32);
  kernel.setting("weight_exponent", attention.value.dtype() == DType::bf16 ? bf16_weight_exponent : 0);
}

void write_batch_run(KernelWriter& kernel, const Name& name, const Dims& batch_shape, int first, int last) {
  kernel.divisor({to_string(name), "_inner"}, element_count(batch_shape.slice(last, batch_shape.size())));
  kernel.divisor({to_string(name), "_extent"}, element_count(batch_shape.slice(first, last)));
}

void write_attention_outputs(KernelWriter& kernel, const IndexSpace& space) {
  ExprWriter outputs{kernel, "Outputs", space};
  outputs.all_outputs();
  outputs.finish();
}

}  // namespace baton::cuda
