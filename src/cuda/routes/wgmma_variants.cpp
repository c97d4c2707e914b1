// Which variants of the warpgroup kernel exist for a problem, and how long each should take.
#include <cmath>

#include "cuda/routes/wgmma.hpp"

namespace baton::cuda::wgmma {
namespace {

constexpr int max_stages = 16;
constexpr int64_t block_overhead_bytes = 1024;  // What the system keeps of each block's shared memory.

/// The shared memory with which a block leaves room for one of the next kernel.
int64_t half_of_shared(const Gpu& gpu) { return (gpu.shared_bytes - block_overhead_bytes) / 2; }

/// Clusters lie within a group of 16 or 18 multiprocessors, so large ones can't use them all.
int64_t usable_multiprocessors(const Gpu& gpu, int cluster) {
  return cluster <= 2 ? gpu.multiprocessors : gpu.multiprocessors / 16 * (16 / cluster * cluster) - cluster;
}

double predict(const Gpu& gpu, const Work& work, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const int64_t blocks = tiling.clusters(work.size) * tiling.cluster_size();
  const int resident = resident_blocks(gpu, work, variant);
  const int64_t room = resident > 1 && variant.box_slots == 0 ? gpu.multiprocessors : usable_multiprocessors(gpu, tiling.cluster_size());
  const auto waves = static_cast<double>(ceil_div(blocks, room));
  const auto active = static_cast<double>(std::min(blocks, room));
  const auto steps = static_cast<double>(ceil_div(work.steps, tiling.slices * tiling.parts));

  // In cycles.
  const double multiplying = tiling.tile_m / 16.0 * std::max(tiling.tile_n / 2.0, 16 + tiling.tile_n / 4.0) * (work.is_fp8 ? 1.15 : 1);
  const double receiving = static_cast<double>(variant.stage_bytes()) / 58;
  const double requested = 1.0 * variant.loaded_rows / tiling.cluster_n + 1.0 * tiling.tile_n / tiling.cluster_m;
  const double serving = active * requested * step_bytes / 4200;
  const double waiting = variant.stages >= steps * waves ? 110 : std::max(110.0, 1000.0 / (variant.stages - 1));
  const double step = std::pow(std::pow(multiplying, 4) + std::pow(std::max(receiving, serving), 4) + std::pow(waiting, 4), 0.25);
  const double area = 1.0 * variant.loaded_rows * tiling.tile_n;
  const double storing = variant.box_slots == 0 ? 12 : work.stores_boxes ? (variant.box_slots < variant.boxes_per_warp() ? 3 : 1) : 12;
  const double writing = 200 + area / 128 * (work.epilogue_instructions / tiling.parts + storing);
  const double tile = variant.takes_turns ? std::max(steps * step, (steps * step + writing) / 2) : steps * step + writing + (variant.box_slots == 0 ? 600 : 0);
  const double cycles = waves * tile + (variant.takes_turns ? writing : 0);

  const double seconds = cycles / 1.7e9;
  const double latency = 1.1e-6 + (resident == 1 ? 0.5e-6 : 0) + (tiling.cluster_size() > 1 ? 0.15e-6 : 0);
  const double streaming = work.streaming_seconds;
  return latency + std::cbrt(seconds * seconds * seconds + streaming * streaming * streaming) + slices_seconds(gpu, work.size, tiling.slices);
}

bool is_valid(const Work& work, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const int registers = variant.sums_per_thread() + (work.is_fp8 ? tiling.tile_n / 2 : 0);
  const bool needs_sixteens = work.is_integer || !work.b_is_k_major;
  const bool shares_split = (!work.a_is_k_major || variant.loaded_rows % (8 * tiling.cluster_n) == 0) &&
                            (!work.b_is_k_major || tiling.tile_n % (8 * tiling.cluster_m) == 0);
  return registers <= 192 && (!needs_sixteens || tiling.tile_n % 16 == 0) && shares_split &&
         tiling.slices * tiling.parts <= work.steps;
}

/// Gives the variant as many stages as `bytes` hold and it can use. False if that is too few.
bool fit_stages(const Work& work, Variant& variant, int64_t bytes, int64_t useful) {
  for (variant.stages = static_cast<int>(std::clamp<int64_t>(useful, 2, max_stages)); variant.stages >= 2; --variant.stages) {
    if (layout_of(work, variant).bytes <= bytes) return variant.stages >= std::min<int64_t>(useful, 3);
  }
  return false;
}

/// Gives the variant boxes as wide as its tile allows, and room for all of them. False if it can't have any.
bool fit_boxes(const Work& work, Variant& variant) {
  if (!work.takes_boxes || variant.tiling.parts * variant.tiling.slices > 1) return false;
  for (const int bytes : {128, 64, 32}) {
    variant.box_columns = bytes / work.output_bytes;
    if (variant.box_columns > 64 || variant.tiling.tile_n % variant.box_columns != 0) continue;
    variant.box_slots = work.stores_boxes ? variant.boxes_per_warp() : 1;
    return true;
  }
  return false;
}

class Search {
 public:
  Search(const Gpu& gpu, const Work& work, Form form) : gpu_(gpu), work_(work), form_(form) {}

  /// Adds the variant with each writer and each depth of ring that suits it.
  void add(const Tiling& tiling, bool takes_turns) {
    const int64_t least_rows = form_ == Form::general ? (work_.size.m <= 16 && tiling.tile_m == 64 ? 16 : tiling.tile_m)
                                                      : round_up(work_.size.m, 8);
    Variant variant{.tiling = tiling,
                    .consumers = takes_turns || tiling.tile_m > 64 ? 2 : 1,
                    .takes_turns = takes_turns,
                    .loaded_rows = work_.a_is_k_major ? static_cast<int>(std::min<int64_t>(least_rows, tiling.tile_m))
                                                      : tiling.tile_m};
    if (!is_valid(work_, variant)) return;
    const bool is_small = tiling.tile_m * tiling.tile_n <= 128 * 64;
    if (!takes_turns && variant.sums_per_thread() <= 128 && (form_ == Form::specialised || is_small || !work_.takes_boxes || tiling.slices > 1)) add_depths(variant);
    if ((form_ == Form::general && is_small && !takes_turns) || !fit_boxes(work_, variant)) return;
    add_depths(variant);

    // Fewer boxes may leave room for another stage.
    for (int slots = variant.box_slots / 2; slots >= 1 && !is_small; --slots) {
      if (variant.boxes_per_warp() % slots != 0) continue;
      variant.box_slots = slots;
      if (add_depths(variant) && slots <= 2) break;
    }
  }

  std::vector<Choice> best(std::size_t count) {
    std::ranges::stable_sort(choices_, {}, &Choice::seconds);
    std::vector<Choice> kept;
    for (const Choice& choice : choices_) {
      // The model is least sure between tiles, so the trials are spread over several.
      const auto is_alike = [&](const Choice& other) {
        return other.variant.tiling.tile_m == choice.variant.tiling.tile_m &&
               other.variant.tiling.tile_n == choice.variant.tiling.tile_n &&
               other.variant.takes_turns == choice.variant.takes_turns;
      };
      const std::size_t most_alike = form_ == Form::general ? 1 : count / 5 + 1;
      if (kept.size() < count && std::ranges::count_if(kept, is_alike) < most_alike) kept.push_back(choice);
    }
    return kept;
  }

 private:
  bool add_depths(Variant variant) {
    const Tiling& tiling = variant.tiling;
    const int64_t tiles = variant.box_slots > 0 ? ceil_div(tiling.clusters(work_.size) * tiling.cluster_size(), gpu_.multiprocessors) : 1;
    if (tiles > 1 && tiling.cluster_size() > 2) return false;
    const int64_t useful = form_ == Form::general ? max_stages : tiles * ceil_div(work_.steps, tiling.slices * tiling.parts);
    int stages = 0;
    for (const int64_t bytes : {half_of_shared(gpu_), gpu_.shared_bytes}) {
      if (!fit_stages(work_, variant, bytes, useful) || variant.stages == stages) continue;
      stages = variant.stages;
      const bool is_beaten = variant.box_slots > 0 && !choices_.empty() && choices_.back().variant.box_slots > variant.box_slots &&
                             choices_.back().variant.tiling.label() == tiling.label() && choices_.back().variant.takes_turns == variant.takes_turns && choices_.back().variant.stages >= std::min(stages, 5);
      if (!is_beaten) choices_.push_back({variant, predict(gpu_, work_, variant) * (form_ == Form::general ? 1.03 : 1)});
      if (form_ == Form::general && stages > 3) break;
    }
    return stages > 0;
  }

  const Gpu& gpu_;
  const Work& work_;
  Form form_;
  std::vector<Choice> choices_;
};

void add_general(Search& search, const Gpu& gpu, const Work& work) {
  for (const Tiling& tiling : {Tiling{64, 32}, {64, 64}, {64, 64, 1, 1, 4}, {128, 64}, {128, 128}, {128, 256, 2}}) {
    search.add(tiling, false);
  }
  search.add({128, 128}, true);
  search.add({128, 64}, true);
  Tiling sliced{128, 128};
  sliced.slices = slices_to_fill(work.size, sliced, work.steps, 16, gpu.multiprocessors);
  if (sliced.slices > 4) search.add(sliced, false);
}

void add_specialised(Search& search, const Gpu& gpu, const Work& work) {
  const ProductSize& size = work.size;
  for (const int tile_m : {64, 128, 256}) {
    if (tile_m > 64 && tile_m / 2 >= size.m) break;
    for (int tile_n = 16; tile_n <= 256 && tile_n < size.n + 16; tile_n += tile_n < 64 ? 8 : 16) {
      const Tiling whole{tile_m, tile_n};
      const int64_t tiles = whole.clusters(size);
      for (const auto& [down, across] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}}) {
        if (whole.clusters_down(size) < down || whole.clusters_across(size) < across) continue;
        search.add({tile_m, tile_n, down, across}, false);
        if (tiles > gpu.multiprocessors && tile_m < 256) search.add({tile_m, tile_n, down, across}, true);
      }
      for (int parts = 2; parts <= 8 && tiles * parts <= gpu.multiprocessors; ++parts) {
        search.add({tile_m, tile_n, 1, 1, parts}, false);
      }
      const int64_t slices = slices_to_fill(size, whole, work.steps, 4, gpu.multiprocessors);
      if (slices > 2) search.add({tile_m, tile_n, 1, 1, 1, slices}, false);
    }
  }
}

}  // namespace

std::string Variant::label() const {
  return formatted("{},s{}{}{}", tiling.label(), stages, box_slots > 0 ? formatted(",b{}", box_slots) : "",
                   takes_turns ? ",turns" : "");
}

SharedLayout layout_of(const Work& work, const Variant& variant) {
  const Tiling& tiling = variant.tiling;
  const int64_t ring = variant.stages * variant.stage_bytes();
  const int64_t boxes = int64_t{variant.consumers} * 64 * variant.box_slots * variant.box_columns * work.output_bytes;
  const int64_t sums = round_up(variant.loaded_rows, tiling.parts) * (tiling.tile_n / 16 * 16 + 8) * 4;

  // The instruction reads a whole tile's rows from the last stage, however few it holds.
  const int64_t overhang = ring - variant.stage_bytes() + int64_t{tiling.tile_m} * step_bytes;
  SharedLayout layout{.writer_offset = variant.box_slots > 0 || tiling.parts > 1 ? ring : 0};
  layout.barriers_offset = std::max({ring, overhang, layout.writer_offset + (variant.box_slots > 0 ? boxes : sums)});
  layout.bytes = layout.barriers_offset + (2 * variant.stages + 4 * variant.consumers) * 8;
  return layout;
}

int resident_blocks(const Gpu& gpu, const Work& work, const Variant& variant) {
  const int registers = variant.sums_per_thread() + (work.is_fp8 ? variant.tiling.tile_n / 2 : 0);
  const bool has_registers = registers <= (variant.consumers == 1 ? 64 : 32);
  return has_registers && layout_of(work, variant).bytes <= half_of_shared(gpu) ? 2 : 1;
}

std::vector<Choice> choose(const Gpu& gpu, const Work& work, Form form) {
  Search search{gpu, work, form};
  (form == Form::general ? add_general : add_specialised)(search, gpu, work);
  if (const char* wide = getenv("BATON_WIDE"); wide && form == Form::specialised) return search.best(atoi(wide));  // EXPERIMENT
  return search.best(form == Form::general ? 3 : 8);
}

}  // namespace baton::cuda::wgmma
