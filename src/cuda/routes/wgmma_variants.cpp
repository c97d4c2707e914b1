// Which variants of the WGMMA kernel can run a problem, and which of them are worth a trial.
#include <map>

#include "cuda/routes/wgmma.hpp"

namespace baton::cuda::wgmma {
namespace {

constexpr int max_stages = 16;
constexpr int few_rows = 16;  // General forms have a variant whose stages hold only so many rows.
constexpr int max_accumulator_registers = 192;
constexpr int max_cluster_split_k = 8;
constexpr int max_deferred_split_k = 6;
constexpr int swizzle_period = 1024;    // In bytes, for rows of 128.
constexpr int split_stage_extras = 32;  // Bytes for its two mbarriers and four exponents.
constexpr std::string_view bf16x3_suffix = ",bf16x3";
constexpr std::size_t general_trials = 5;
constexpr std::size_t specialised_trials = 10;
constexpr std::size_t deferred_trials = 3;
constexpr std::size_t halo_trials = 3;

/// The shared memory with which a block leaves room for one of the next kernel. The system keeps 1 KiB for each.
int64_t half_of_shared(const Gpu& gpu) { return (gpu.shared_bytes - 1024) / 2; }

/// fp8 and bf16x3 need a second set of accumulators, for one k-tile.
int accumulator_registers(const ProblemTraits& traits, const Variant& variant) {
  return variant.accumulators_per_thread() + (traits.is_fp8 || traits.is_bf16x3 ? variant.tiling.tile_n / 2 : 0);
}

/// bf16x3 has one block of rows for each consumer. It is bound by the tensor cores, and so has no use for multicast.
bool suits_bf16x3(const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  return tiling.tile_m <= 128 && tiling.tile_n <= 128 && tiling.tile_n % 32 == 0 && !variant.is_ping_pong &&
         tiling.cluster_m * tiling.cluster_n == 1 && variant.loaded_rows == tiling.tile_m && !variant.triggers_late;
}

bool is_valid(const ProblemTraits& traits, const Variant& variant) {
  if (traits.is_bf16x3 && !suits_bf16x3(variant)) return false;
  const Tiling& tiling = variant.tiling;
  if (traits.halo && (variant.box_columns == 0 || tiling.cluster_n > 1 || variant.loaded_rows < tiling.tile_m))
    return false;
  if (traits.has_groups && traits.size.n % (int64_t{tiling.tile_n} * tiling.cluster_n) != 0) return false;
  const bool needs_sixteens = traits.is_integer || !traits.b_is_k_major;
  const bool has_whole_shares = (!traits.a_is_k_major || variant.loaded_rows % (8 * tiling.cluster_n) == 0) &&
                                (!traits.b_is_k_major || tiling.tile_n % (8 * tiling.cluster_m) == 0);
  return accumulator_registers(traits, variant) <= max_accumulator_registers &&
         (!needs_sixteens || tiling.tile_n % 16 == 0) && has_whole_shares &&
         tiling.split_k * tiling.cluster_split_k <= traits.k_tiles;
}

/// The width of the widest TMA store boxes that the tile divides into, or 0 if the kernel can't be persistent.
int box_columns(const ProblemTraits& traits, const Tiling& tiling) {
  const int columns =
      std::gcd(tiling.tile_n, std::min(drains_at_once(traits) ? 128 : 64, k_tile_bytes / traits.output_bytes));
  const bool is_alone = tiling.cluster_split_k * tiling.split_k == 1;
  return traits.can_be_persistent && is_alone && columns * traits.output_bytes >= 32 ? columns : 0;
}

/// The rows of `a` that a stage must hold.
int rows_to_load(const ProblemTraits& traits, const Tiling& tiling, Form form) {
  if (!traits.a_is_k_major || traits.is_bf16x3 || form == Form::standby) return tiling.tile_m;
  if (form == Form::general) return traits.size.m <= few_rows && tiling.tile_m == 64 ? few_rows : tiling.tile_m;
  return static_cast<int>(std::min<int64_t>(round_up(traits.size.m, 8 * tiling.cluster_n), tiling.tile_m));
}

/// It has no stages yet.
Variant variant_for(const ProblemTraits& traits, const Tiling& tiling, bool is_ping_pong, Form form) {
  return {.tiling = tiling,
          .consumers = is_ping_pong || tiling.tile_m > 64 ? 2 : 1,
          .is_ping_pong = is_ping_pong,
          .loaded_rows = rows_to_load(traits, tiling, form),
          .split_stages = traits.is_bf16x3 ? std::clamp(256 / tiling.tile_n, 2, 4) : 0,
          .patch_width = traits.halo ? traits.halo->width : 0,
          .box_columns = box_columns(traits, tiling)};
}

/// Whether the epilogue that takes any outputs can serve the variant.
bool suits_general_epilogue(const Variant& variant) {
  return !variant.is_ping_pong && variant.accumulators_per_thread() <= 128;
}

bool has_valid_store_stages(const ProblemTraits& traits, const Variant& variant) {
  if (variant.box_columns == 0) return false;
  const int boxes = variant.boxes_per_warp();
  return drains_at_once(traits) ? variant.store_stages == boxes : boxes % variant.store_stages == 0;
}

/// The variant that was offered under `name` at other sizes, if it can run these too.
std::optional<Variant> variant_named(const Gpu& gpu, const ProblemTraits& traits, std::string_view name, Form form) {
  if (name.ends_with(bf16x3_suffix)) name.remove_suffix(bf16x3_suffix.size());
  const Tiling tiling = Tiling::of_route(name);
  if (tiling.tile_m == 0 || tiling.tile_n == 0) return std::nullopt;
  Variant variant = variant_for(traits, tiling, name.find(",turns") != std::string_view::npos, form);
  variant.stages = number_after(name, ",s", 0);
  variant.store_stages = number_after(name, ",b", 0);
  variant.triggers_late = name.ends_with(",late");
  if (form == Form::general) {
    const int needed_rows = variant.loaded_rows;
    variant.loaded_rows = number_after(name, ",r", tiling.tile_m);
    if (variant.loaded_rows < needed_rows) return std::nullopt;
  }
  const bool has_epilogue =
      variant.store_stages == 0 ? suits_general_epilogue(variant) : has_valid_store_stages(traits, variant);
  const bool fits = variant.stages > 1 && layout_of(traits, variant).bytes <= gpu.shared_bytes;
  return has_epilogue && fits && is_valid(traits, variant) ? std::optional{variant} : std::nullopt;
}

class Search {
 public:
  Search(const Gpu& gpu, const ProblemTraits& traits, Form form) : gpu_(gpu), traits_(traits), form_(form) {}

  /// Adds the tiling with each epilogue and number of stages that suits it.
  void add(const Tiling& tiling, bool is_ping_pong = false) {
    const Variant variant = variant_for(traits_, tiling, is_ping_pong, form_);
    if (is_valid(traits_, variant)) add_epilogues(variant);
  }

  /// In the order in which they were added, which does not depend on predictions.
  const std::vector<RankedVariant>& all() const { return ranked_; }

  std::vector<RankedVariant> best(std::size_t count) {
    std::ranges::stable_sort(ranked_, {}, &RankedVariant::seconds);
    // The model is least sure between tiles, so the trials are spread over several.
    const std::size_t most_alike = form_ == Form::general ? 1 : count / 5 + 1;
    std::map<std::tuple<int, int, bool, bool>, std::size_t> alike;
    std::vector<RankedVariant> kept;
    for (const RankedVariant& ranked : ranked_) {
      const Variant& variant = ranked.variant;
      if (kept.size() == count) break;
      if (alike[{variant.tiling.tile_m, variant.tiling.tile_n, variant.is_ping_pong, variant.triggers_late}]++ <
          most_alike)
        kept.push_back(ranked);
    }
    return kept;
  }

 private:
  void add_epilogues(Variant variant) {
    if (variant.box_columns == 0) {
      if (suits_general_epilogue(variant)) add_stage_counts(variant, 0);
      return;
    }
    // Fewer store stages make the epilogue wait, which only pays if it gives a short pipeline another stage.
    const int boxes = variant.boxes_per_warp();
    int stages = 0;
    for (int slots = traits_.has_tma_store ? boxes : 1; slots >= 1 && stages < 5; --slots) {
      variant.store_stages = slots;
      if (has_valid_store_stages(traits_, variant)) stages = add_stage_counts(variant, stages);
    }
  }

  /// Adds the deepest pipeline that leaves room for another block, and the deepest of all, if each has more than
  /// `beaten` stages. Returns the most stages so far.
  int add_stage_counts(Variant variant, int beaten) {
    const Tiling& tiling = variant.tiling;
    const int64_t blocks = tiling.clusters(traits_.size) * tiling.cluster_size();
    const int64_t tiles = variant.store_stages > 0 ? ceil_div(blocks, gpu_.multiprocessors) : 1;
    if (tiles > 1 && tiling.cluster_size() > 2) return beaten;
    const int64_t k_tiles = tiles * ceil_div(traits_.k_tiles, tiling.split_k * tiling.cluster_split_k);
    const int useful =
        form_ != Form::specialised ? max_stages : static_cast<int>(std::clamp<int64_t>(k_tiles, 2, max_stages));
    for (const int64_t bytes : {half_of_shared(gpu_), gpu_.shared_bytes}) {
      variant.stages = useful;
      while (variant.stages > 0 && layout_of(traits_, variant).bytes > bytes) --variant.stages;
      const bool is_wasted = bytes < gpu_.shared_bytes && resident_blocks(gpu_, traits_, variant) == 1;
      if (variant.stages < std::min(useful, 3) || variant.stages <= beaten || is_wasted) continue;
      beaten = variant.stages;
      ranked_.push_back({variant, form_, predict(gpu_, traits_, variant, form_)});
      if (!traits_.streams_weights || form_ != Form::specialised || resident_blocks(gpu_, traits_, variant) == 1)
        continue;
      Variant late = variant;
      late.triggers_late = true;
      ranked_.push_back({late, form_, predict(gpu_, traits_, late, form_)});
    }
    return beaten;
  }

  const Gpu& gpu_;
  const ProblemTraits& traits_;
  Form form_;
  std::vector<RankedVariant> ranked_;
};

void add_general(Search& search, const Gpu& gpu, const ProblemTraits& traits) {
  for (const Tiling& tiling : {Tiling{64, 32},
                               {64, 64},
                               {64, 64, 2, 2},
                               {64, 96},
                               {64, 128, 2},
                               {64, 192},
                               {128, 64},
                               {128, 128},
                               {128, 192, 2},
                               {128, 256, 2},
                               {.tile_m = 64, .tile_n = 32, .cluster_split_k = 2},
                               {.tile_m = 64, .tile_n = 32, .cluster_split_k = 4},
                               {.tile_m = 64, .tile_n = 64, .cluster_split_k = 2},
                               {.tile_m = 64, .tile_n = 64, .cluster_split_k = 4}}) {
    search.add(tiling);
  }
  if (Tiling{64, 192}.clusters(traits.size) > gpu.multiprocessors) search.add({64, 192}, true);
  search.add({128, 128}, true);
  if (drains_at_once(traits) || traits.halo) search.add({128, 64}, true);
  if (traits.halo) {
    for (const int tile_n : {32, 96}) search.add({128, tile_n}, true);
  }
  if (traits.is_bf16x3) {
    // Its k-tiles take three times as long, so it pays sooner to split k for larger tiles.
    for (const Tiling& tiling :
         {Tiling{64, 128}, {128, 96}, {128, 64, 1, 1, 2}, {128, 64, 1, 1, 4}, {128, 128, 1, 1, 2}, {128, 128, 1, 1, 4}})
      search.add(tiling);
  }
  Tiling split{64, 128};
  split.split_k = split_k_to_fill(traits.size, split, traits.k_tiles, 16, gpu.multiprocessors);
  if (split.split_k > 2) search.add(split);
}

void add_specialised(Search& search, const Gpu& gpu, const ProblemTraits& traits) {
  const ProductSize& size = traits.size;
  for (const int tile_m : {64, 128, 256}) {
    if (tile_m > 64 && tile_m / 2 >= size.m) break;
    for (int tile_n = 16; tile_n <= 256 && tile_n < size.n + 16; tile_n += tile_n < 64 ? 8 : 16) {
      const Tiling whole{tile_m, tile_n};
      const int64_t tiles = whole.clusters(size);
      for (const auto& [down, across] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}}) {
        if (whole.clusters_down(size) < down || whole.clusters_across(size) < across) continue;
        search.add({tile_m, tile_n, down, across});
        if (tiles > gpu.multiprocessors && tile_m < 256) search.add({tile_m, tile_n, down, across}, true);
      }
      for (int cluster_split_k = 2;
           cluster_split_k <= max_cluster_split_k && tiles * cluster_split_k <= gpu.multiprocessors;
           ++cluster_split_k) {
        search.add({.tile_m = tile_m, .tile_n = tile_n, .cluster_split_k = cluster_split_k});
      }
      const int64_t split_k = split_k_to_fill(size, whole, traits.k_tiles, 4, gpu.multiprocessors);
      if (split_k > 2) search.add({.tile_m = tile_m, .tile_n = tile_n, .split_k = split_k});
    }
  }
}

/// The split is part of the Reduce's source, so general forms have only a few.
void add_deferred_split_k(Search& search, const Gpu& gpu, const ProblemTraits& traits, Form form) {
  const bool is_general = form == Form::general;
  for (int tile_n = 32; tile_n <= 128; tile_n += is_general ? 32 : 16) {
    for (int split_k = 2; split_k <= max_deferred_split_k; split_k += is_general ? 2 : 1) {
      const Tiling tiling{.tile_m = 64, .tile_n = tile_n, .split_k = split_k};
      if (tiling.clusters(traits.size) <= gpu.multiprocessors) search.add(tiling);
    }
  }
}

std::vector<RankedVariant> best_variants(const Gpu& gpu, const ProblemTraits& traits, Form form) {
  Search search{gpu, traits, form};
  if (traits.defers_split_k) {
    add_deferred_split_k(search, gpu, traits, form);
    return search.best(deferred_trials);
  }
  if (form == Form::standby) {
    // The first variant is the one that leaves room for a block of the next kernel.
    search.add({64, traits.has_wide_weights && !traits.has_groups ? 128 : 64});
    return {search.all().begin(), search.all().begin() + std::min<int64_t>(std::ssize(search.all()), 1)};
  }
  (form == Form::general ? add_general : add_specialised)(search, gpu, traits);
  return search.best(traits.halo ? halo_trials : form == Form::general ? general_trials : specialised_trials);
}

}  // namespace

std::string Variant::label(Form form) const {
  std::string text = tiling.label();
  if (form != Form::specialised && loaded_rows < tiling.tile_m) text += ",r" + std::to_string(loaded_rows);
  text += ",s" + std::to_string(stages);
  if (store_stages > 0) text += ",b" + std::to_string(store_stages);
  if (patch_width > 0) text += ",halo" + std::to_string(patch_width);
  if (is_ping_pong) text += ",turns";
  if (triggers_late) text += ",late";
  if (split_stages > 0) text += bf16x3_suffix;
  return text;
}

SharedLayout layout_of(const ProblemTraits& traits, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const int64_t stage_bytes = int64_t{rows_in_stage(traits, variant)} * traits.k_tile_bytes;
  const int64_t pipeline =
      variant.stages * stage_bytes + int64_t{variant.split_stages} * tiling.tile_n * k_tile_bytes * 3 / 2;
  const int64_t boxes = int64_t{variant.consumers} * 64 * stage_sets(traits, variant) * variant.store_stages *
                        variant.box_columns * traits.output_bytes;
  const int64_t sums = round_up(variant.loaded_rows, tiling.cluster_split_k) * (tiling.tile_n / 16 * 16 + 8) * 4;

  // The instruction reads a whole tile's rows from the last stage, however few it holds.
  const int64_t overhang = pipeline - stage_bytes + int64_t{tiling.tile_m} * traits.k_tile_bytes;
  SharedLayout layout;
  if (variant.store_stages > 0) layout.epilogue_offset = round_up(pipeline, swizzle_period);
  // With cluster split-K, the partial sums to send reuse the stages, and those to receive lie beyond them.
  if (tiling.cluster_split_k > 1) layout.epilogue_offset = std::max(pipeline, sums);
  layout.barriers_offset =
      std::max({pipeline, overhang, layout.epilogue_offset + (variant.store_stages > 0 ? boxes : sums)});
  layout.bytes = layout.barriers_offset + (2 * variant.stages + 4 * variant.consumers) * 8 +
                 variant.split_stages * split_stage_extras;
  return layout;
}

int resident_blocks(const Gpu& gpu, const ProblemTraits& traits, const Variant& variant) {
  const bool has_registers = accumulator_registers(traits, variant) <= (variant.consumers == 1 ? 64 : 32);
  return has_registers && !traits.is_bf16x3 && layout_of(traits, variant).bytes <= half_of_shared(gpu) ? 2 : 1;
}

std::vector<RankedVariant> variants_to_offer(const Gpu& gpu, const ProblemTraits& traits,
                                             const Candidates& candidates) {
  if (!candidates.wanted.empty()) {
    const std::optional<Variant> variant = variant_named(gpu, traits, candidates.wanted, candidates.wanted_form);
    if (!variant) return {};
    return {{*variant, candidates.wanted_form}};
  }
  std::vector<RankedVariant> offered;
  for (const Form form : {Form::general, Form::specialised, Form::standby}) {
    if (form == Form::standby && (traits.defers_split_k || traits.halo)) continue;
    if (form == Form::specialised && candidates.is_general_only) continue;
    std::ranges::move(best_variants(gpu, traits, form), std::back_inserter(offered));
  }
  return offered;
}

}  // namespace baton::cuda::wgmma
