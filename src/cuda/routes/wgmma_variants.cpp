// Which variants of the warpgroup kernel exist for a problem, and which of them are worth a trial.
#include <map>

#include "cuda/routes/wgmma.hpp"

namespace baton::cuda::wgmma {
namespace {

constexpr int max_stages = 16;
constexpr int max_sum_registers = 192;
constexpr int max_parts = 8;
constexpr int max_added_slices = 6;
constexpr std::size_t general_trials = 4;
constexpr std::size_t specialised_trials = 10;
constexpr std::size_t sliced_trials = 3;

/// The shared memory with which a block leaves room for one of the next kernel. The system keeps 1 KiB for each.
int64_t half_of_shared(const Gpu& gpu) { return (gpu.shared_bytes - 1024) / 2; }

/// fp8 keeps the sums of one step apart.
int sum_registers(const Work& work, const Variant& variant) {
  return variant.sums_per_thread() + (work.is_fp8 ? variant.tiling.tile_n / 2 : 0);
}

bool is_valid(const Work& work, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const bool needs_sixteens = work.is_integer || !work.b_is_k_major;
  const bool has_whole_shares = (!work.a_is_k_major || variant.loaded_rows % (8 * tiling.cluster_n) == 0) &&
                                (!work.b_is_k_major || tiling.tile_n % (8 * tiling.cluster_m) == 0);
  return sum_registers(work, variant) <= max_sum_registers && (!needs_sixteens || tiling.tile_n % 16 == 0) &&
         has_whole_shares && tiling.slices * tiling.parts <= work.steps;
}

/// The widest boxes that the tile divides into, or 0 if it can't be written through any.
int box_columns(const Work& work, const Tiling& tiling) {
  const int columns = std::gcd(tiling.tile_n, std::min(64, step_bytes / work.output_bytes));
  const bool is_alone = tiling.parts * tiling.slices == 1;
  return work.takes_boxes && is_alone && columns * work.output_bytes >= 32 ? columns : 0;
}

class Search {
 public:
  Search(const Gpu& gpu, const Work& work, Form form) : gpu_(gpu), work_(work), form_(form) {}

  /// Adds the tiling with each writer and depth of ring that suits it.
  void add(const Tiling& tiling, bool takes_turns = false) {
    Variant variant{.tiling = tiling,
                    .consumers = takes_turns || tiling.tile_m > 64 ? 2 : 1,
                    .takes_turns = takes_turns,
                    .loaded_rows = loaded_rows(tiling),
                    .box_columns = box_columns(work_, tiling)};
    if (is_valid(work_, variant)) add_writers(variant);
  }

  std::vector<Choice> best(std::size_t count) {
    std::ranges::stable_sort(choices_, {}, &Choice::seconds);
    // The model is least sure between tiles, so the trials are spread over several.
    const std::size_t most_alike = form_ == Form::general ? 1 : count / 5 + 1;
    std::map<std::tuple<int, int, bool, bool>, std::size_t> alike;
    std::vector<Choice> kept;
    for (const Choice& choice : choices_) {
      const Variant& variant = choice.variant;
      if (kept.size() == count) break;
      if (alike[{variant.tiling.tile_m, variant.tiling.tile_n, variant.takes_turns, variant.releases_late}]++ <
          most_alike)
        kept.push_back(choice);
    }
    return kept;
  }

 private:
  int loaded_rows(const Tiling& tiling) const {
    if (!work_.a_is_k_major) return tiling.tile_m;
    if (form_ == Form::general) return work_.size.m <= 16 && tiling.tile_m == 64 ? 16 : tiling.tile_m;
    return static_cast<int>(std::min<int64_t>(round_up(work_.size.m, 8 * tiling.cluster_n), tiling.tile_m));
  }

  void add_writers(Variant variant) {
    if (variant.box_columns == 0) {
      if (!variant.takes_turns && variant.sums_per_thread() <= 128) add_depths(variant, 0);
      return;
    }
    // Fewer boxes are worth their waits only where they leave a short ring room for another stage.
    const int boxes = variant.boxes_per_warp();
    int stages = 0;
    for (int slots = work_.stores_boxes ? boxes : 1; slots >= 1 && stages < 5; --slots) {
      variant.box_slots = slots;
      if (boxes % slots == 0) stages = add_depths(variant, stages);
    }
  }

  /// Adds the deepest ring that leaves room for another block, and the deepest of all, where each has more than
  /// `beaten` stages. Returns the most so far.
  int add_depths(Variant variant, int beaten) {
    const Tiling& tiling = variant.tiling;
    const int64_t blocks = tiling.clusters(work_.size) * tiling.cluster_size();
    const int64_t tiles = variant.box_slots > 0 ? ceil_div(blocks, gpu_.multiprocessors) : 1;
    if (tiles > 1 && tiling.cluster_size() > 2) return beaten;
    const int64_t steps = tiles * ceil_div(work_.steps, tiling.slices * tiling.parts);
    const int useful =
        form_ == Form::general ? max_stages : static_cast<int>(std::clamp<int64_t>(steps, 2, max_stages));
    for (const int64_t bytes : {half_of_shared(gpu_), gpu_.shared_bytes}) {
      variant.stages = useful;
      while (variant.stages > 0 && layout_of(work_, variant).bytes > bytes) --variant.stages;
      const bool is_wasted = bytes < gpu_.shared_bytes && resident_blocks(gpu_, work_, variant) == 1;
      if (variant.stages < std::min(useful, 3) || variant.stages <= beaten || is_wasted) continue;
      beaten = variant.stages;
      choices_.push_back({variant, predict(gpu_, work_, variant, form_)});
      if (!work_.streams_weights || form_ == Form::general || resident_blocks(gpu_, work_, variant) == 1) continue;
      Variant late = variant;
      late.releases_late = true;
      choices_.push_back({late, predict(gpu_, work_, late, form_)});
    }
    return beaten;
  }

  const Gpu& gpu_;
  const Work& work_;
  Form form_;
  std::vector<Choice> choices_;
};

void add_general(Search& search, const Gpu& gpu, const Work& work) {
  for (const Tiling& tiling : {Tiling{64, 32},
                               {64, 64},
                               {64, 64, 2, 2},
                               {64, 96},
                               {64, 128, 2},
                               {128, 64},
                               {128, 128},
                               {128, 192, 2},
                               {128, 256, 2},
                               {.tile_m = 64, .tile_n = 32, .parts = 2},
                               {.tile_m = 64, .tile_n = 32, .parts = 4},
                               {.tile_m = 64, .tile_n = 64, .parts = 2},
                               {.tile_m = 64, .tile_n = 64, .parts = 4}}) {
    search.add(tiling);
  }
  search.add({128, 128}, true);
  Tiling sliced{64, 128};
  sliced.slices = slices_to_fill(work.size, sliced, work.steps, 16, gpu.multiprocessors);
  if (sliced.slices > 2) search.add(sliced);
}

void add_specialised(Search& search, const Gpu& gpu, const Work& work) {
  const ProductSize& size = work.size;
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
      for (int parts = 2; parts <= max_parts && tiles * parts <= gpu.multiprocessors; ++parts) {
        search.add({.tile_m = tile_m, .tile_n = tile_n, .parts = parts});
      }
      const int64_t slices = slices_to_fill(size, whole, work.steps, 4, gpu.multiprocessors);
      if (slices > 2) search.add({.tile_m = tile_m, .tile_n = tile_n, .slices = slices});
    }
  }
}

/// The count of slices is part of the Reduce's source, so general forms have few.
void add_slices(Search& search, const Gpu& gpu, const Work& work, Form form) {
  const bool is_general = form == Form::general;
  for (int tile_n = 32; tile_n <= 128; tile_n += is_general ? 32 : 16) {
    for (int slices = 2; slices <= max_added_slices; slices += is_general ? 2 : 1) {
      const Tiling tiling{.tile_m = 64, .tile_n = tile_n, .slices = slices};
      if (tiling.clusters(work.size) <= gpu.multiprocessors) search.add(tiling);
    }
  }
}

}  // namespace

std::string Variant::label() const {
  return formatted("{},s{}{}{}{}", tiling.label(), stages, box_slots > 0 ? formatted(",b{}", box_slots) : "",
                   takes_turns ? ",turns" : "", releases_late ? ",late" : "");
}

SharedLayout layout_of(const Work& work, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const int64_t ring = variant.stages * variant.stage_bytes();
  const int64_t boxes = int64_t{variant.consumers} * 64 * variant.box_slots * variant.box_columns * work.output_bytes;
  const int64_t sums = round_up(variant.loaded_rows, tiling.parts) * (tiling.tile_n / 16 * 16 + 8) * 4;

  // The instruction reads a whole tile's rows from the last stage, however few it holds.
  const int64_t overhang = ring - variant.stage_bytes() + int64_t{tiling.tile_m} * step_bytes;
  SharedLayout layout;
  if (variant.box_slots > 0) layout.writer_offset = ring;
  // The sums that a block sends lie over the ring, and those that it finishes beyond them.
  if (tiling.parts > 1) layout.writer_offset = std::max(ring, sums);
  layout.barriers_offset = std::max({ring, overhang, layout.writer_offset + (variant.box_slots > 0 ? boxes : sums)});
  layout.bytes = layout.barriers_offset + (2 * variant.stages + 4 * variant.consumers) * 8;
  return layout;
}

int resident_blocks(const Gpu& gpu, const Work& work, const Variant& variant) {
  const bool has_registers = sum_registers(work, variant) <= (variant.consumers == 1 ? 64 : 32);
  return has_registers && layout_of(work, variant).bytes <= half_of_shared(gpu) ? 2 : 1;
}

std::vector<Choice> choose(const Gpu& gpu, const Work& work, Form form) {
  Search search{gpu, work, form};
  if (work.leaves_slices) {
    add_slices(search, gpu, work, form);
    return search.best(sliced_trials);
  }
  (form == Form::general ? add_general : add_specialised)(search, gpu, work);
  return search.best(form == Form::general ? general_trials : specialised_trials);
}

}  // namespace baton::cuda::wgmma
