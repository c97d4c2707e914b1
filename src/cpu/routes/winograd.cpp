// 3×3 convolution by Winograd's F(2×2, 3×3), which takes 16 products for a tile of 2×2 outputs, and not 36.
//
// A task transforms some tiles of the image. Then, for each panel of filters and each block of channels, it transforms
// the filters, and runs one GEMM for each of the 16 positions. The filters are transformed at every launch from the
// panels that the direct convolution reads, so weights are held once, and only 9/16 as many bytes come from memory.
//
// The trap is accuracy. A direct convolution's error is a small share of Σ|w||x| over the window. Winograd multiplies
// sums of pixels by sums of taps, so a large pixel also meets the large taps beside its own small one, and those
// products only cancel up to rounding. Two more GEMMs of the same size therefore give, for each tile and filter,
//
//   floor = Σ over channels of (the smallest |w| of the nine taps) · (the smallest Σ|x| of the tile's four windows)
//   peak  = Σ over channels of ((the largest |w|) · (the largest |x| in the tile))²
//
// `floor` is never above Σ|w||x| for any of the four outputs, and √peak is the scale of the rounding error. A tile
// whose floor is too small beside its peak, or whose sums are not finite, is computed again directly. With some
// trained weights that is nearly every tile, which no trial on random data shows. So after a task in which many tiles
// failed, the next ones go straight to the direct convolution, for twice as long each time.
//
// F(4×4, 3×3) would save more, but it mixes pixels of different windows and rounds five times as badly, and few tiles
// of a real network's activations would pass such a check.
#include <algorithm>
#include <bitset>
#include <cstring>
#include <utility>

#include "core/text.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/filter_format.hpp"
#include "cpu/routes/operand_b.hpp"
#include "cpu/routes/winograd_blocking.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view winograd_family = "cpu.winograd";
constexpr int64_t word = sizeof(float);
constexpr int64_t planes = Winograd::planes;
constexpr int64_t tile_pixels = WinogradBlocking::tile_pixels;
constexpr int64_t max_tiles = WinogradBlocking::max_tiles;
constexpr int64_t least_channels = WinogradBlocking::least_channels;
constexpr int64_t max_panel_columns = 64;
constexpr int64_t max_panel_vectors = 4;

/// The most tiles that are computed directly in one go.
constexpr int64_t direct_tiles = 24;

/// Enough that threads can even out their shares by stealing.
constexpr int64_t runs_for_each_thread = 8;

/// Where more of a task's outputs than this are computed twice, the direct convolution alone is faster.
constexpr double most_redone_share = 0.4;

class WinogradLauncher final : public Launcher {
 public:
  WinogradLauncher(const Machine& machine, const Problem& problem, int threads)
      : threads_(machine.budget(threads)),
        blocking_(choose_winograd_blocking(machine, problem, threads)),
        kernels_(machine.kernels->winograd()),
        lanes_(machine.kernels->lanes(DType::f32)),
        arithmetic_(widening_arithmetic(machine, DType::f32)),
        image_(machine, problem, arithmetic_, threads),
        filters_(*machine.kernels, problem, arithmetic_),
        epilogue_(*machine.kernels, problem, {}),
        output_(problem.shape),
        tiles_(image_.indirection()) {
    tiles_.output = blocking_.grid;
    tiles_.window.size = {4, 4};
    tiles_.window.stride = {2, 2};
    const int64_t tiles = ceil_div(blocking_.tiles(), blocking_.tile_parts);
    sums_offset_ = tiles * planes * blocking_.channel_pitch() * word;
    filters_offset_ = sums_offset_ + tiles * tile_sums_bytes();
    // Once a panel's products are done, its transformed filters make way for up to four pixels of each tile.
    const int64_t words = std::max(planes * blocking_.filter_plane(), 4 * tiles * blocking_.panel_columns);
    thread_bytes_ = round_up(filters_offset_ + words * word, allocation_alignment);
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, int threads) {
    const auto launcher = std::make_shared<WinogradLauncher>(machine, problem, threads);
    return {launcher,
            threads * launcher->thread_bytes_ + launcher->image_.staged_bytes(),
            {launcher->filters_.packing(machine.budget(machine.threads))}};
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const image = image_.start(arguments, workspace + threads_.size * thread_bytes_);
    // A run of tasks belongs to one thread, so which of them back off does not depend on the threads' timing.
    const int64_t tasks = blocking_.tile_parts * blocking_.panel_parts;
    const int64_t runs = threads_.size == 1 ? 1 : std::min(tasks, runs_for_each_thread * threads_.size);
    parallel_region(threads_, runs, [&](TaskRange& range) {
      for (const int64_t run : range)
        run_tasks(arguments, image, part_of(tasks, runs, run), workspace + range.thread() * thread_bytes_);
    });
  }

 private:
  /// A thread's workspace holds the transformed tiles, their sums for one panel, and a block of transformed filters.
  struct Task {
    const Arguments& arguments;
    Interval tiles;
    std::byte* transformed_tiles;
    std::byte* sums;
    std::byte* transformed_filters;
    bool is_direct;
    int64_t redone = 0;                              ///< Tiles times filters.
    std::array<const std::byte*, table_size> table;  ///< [pixel, tile].
    std::array<Extent, max_tiles> outputs;           ///< How many of each tile's 2×2 outputs exist.
  };

  struct Panel {
    Interval columns;
    WinogradFilters filters;
    alignas(cache_line) std::array<float, max_panel_columns> scales;
  };

  /// Tiles that wait to be computed directly, for some of a panel's columns.
  struct Redo {
    Interval columns;
    int64_t count = 0;
    std::array<int64_t, direct_tiles> tiles;
  };

  int64_t tile_sums_bytes() const { return planes * blocking_.panel_columns * word; }
  Rows sums_of(const Task& task, int64_t tile) const {
    return {task.sums + tile * tile_sums_bytes(), blocking_.panel_columns};
  }

  void run_tasks(const Arguments& arguments, const std::byte* image, Interval tasks, std::byte* scratch) const {
    int64_t next_attempt = tasks.first;
    int64_t pause = 2;
    for (int64_t number = tasks.first; number < tasks.end(); ++number) {
      const double redone_share = run_task(arguments, image, number, scratch, number < next_attempt);
      if (number < next_attempt) continue;
      pause = redone_share > most_redone_share ? 2 * pause : 2;
      if (redone_share > most_redone_share) next_attempt = number + pause;
    }
  }

  /// Returns the share of its outputs that were computed directly.
  double run_task(const Arguments& arguments, const std::byte* image, int64_t number, std::byte* scratch,
                  bool is_direct) const {
    const Interval tiles = part_of(blocking_.tiles(), blocking_.tile_parts, number % blocking_.tile_parts);
    Task task{arguments, tiles, scratch, scratch + sums_offset_, scratch + filters_offset_, is_direct};
    tiles_.locate(image, tiles, {0, tile_pixels}, task.table.data());
    Dims place = index_at(tiles.first, blocking_.grid);
    const int64_t pitch = blocking_.channel_pitch();
    for (int64_t tile = 0; tile < tiles.size; ++tile, next_index(place, blocking_.grid)) {
      task.outputs[tile] = {std::min<int64_t>(2, output_[1] - 2 * place[1]),
                            std::min<int64_t>(2, output_[2] - 2 * place[2])};
      if (is_direct) continue;
      kernels_.transform_tile(task.table.data() + tile, tiles.size, blocking_.channels, task.outputs[tile],
                              {task.transformed_tiles + tile * planes * pitch * word, pitch});
    }
    const Interval panels = part_of(blocking_.panels(), blocking_.panel_parts, number / blocking_.tile_parts);
    for (int64_t panel = panels.first; panel < panels.end(); ++panel) run_panel(task, panel, panel + 1 < panels.end());
    return real(task.redone * blocking_.panel_parts) / real(tiles.size * blocking_.filters);
  }

  void run_panel(Task& task, int64_t number, bool has_next) const {
    const Interval columns =
        overlap({0, blocking_.filters}, {number * blocking_.panel_columns, blocking_.panel_columns});
    const Panels packed = filters_.prepacked(task.arguments.operands[filters_.slot()].pointer(), 0, 0, columns.first);
    Panel panel{columns,
                {{blocking_.channels, columns.size},
                 {const_cast<std::byte*>(packed.data), packed.pitch},
                 blocking_.channels * packed.pitch}};
    const bool suits = !task.is_direct && kernels_.screen_filters(panel.filters, panel.scales.data());
    for (int64_t block = 0; suits && block < blocking_.channel_blocks; ++block) multiply(task, panel, block, has_next);

    if (suits) {
      transform_sums(task, panel);
    } else {
      Redo all{{0, columns.size}};
      for (int64_t tile = 0; tile < task.tiles.size; ++tile) add_to(all, task, panel, tile);
      convolve_directly(task, panel, all);
    }
    store(task, columns);
  }

  /// Adds one block of channels to the sums. Meanwhile it prefetches the next block's taps, half of one with each
  /// plane.
  void multiply(const Task& task, const Panel& panel, int64_t block, bool has_next_panel) const {
    const Interval channels = part_of(blocking_.channels, blocking_.channel_blocks, block);
    const int64_t row_bytes = panel.filters.taps.pitch * word;
    const int64_t tap_bytes = panel.filters.tap_stride * word;
    WinogradFilters filters = panel.filters;
    filters.extent.rows = channels.size;
    filters.taps.data += channels.first * row_bytes;
    kernels_.transform_filters(filters, panel.scales.data(), task.transformed_filters, blocking_.filter_plane());

    const bool is_last = channels.end() == blocking_.channels;
    const std::byte* const next = panel.filters.taps.data + (is_last ? 9 * tap_bytes : channels.end() * row_bytes);
    const int64_t half = channels.size * row_bytes / 2;
    for (int64_t plane = 0; plane < planes; ++plane) {
      const PostOpRows sums{{task.sums + plane * blocking_.panel_columns * word, planes * blocking_.panel_columns}};
      arithmetic_.multiply({.extent = {task.tiles.size, panel.columns.size},
                            .depth = channels.size,
                            .a = task.transformed_tiles + (plane * blocking_.channel_pitch() + channels.first) * word,
                            .a_pitch = planes * blocking_.channel_pitch() * word,
                            .b = task.transformed_filters + plane * blocking_.filter_plane() * word,
                            .b_pitch = filters.taps.pitch,
                            .next = is_last && !has_next_panel
                                        ? Prefetch{}
                                        : Prefetch{next + plane / 2 * tap_bytes + plane % 2 * half, 1, half},
                            .post_ops = {.out = sums, .addend = block > 0 ? sums : PostOpRows{}}});
    }
  }

  /// Often only one filter fails the check, so a tile is redone for just that vector of filters unless most of them
  /// fail.
  void transform_sums(Task& task, const Panel& panel) const {
    // A product is rounded within its block, a few times in the transforms, and once for each block. The last count for
    // more, because where channels are alike the total can rise far above any one block's sum before it cancels.
    const int64_t blocks = blocking_.channel_blocks;
    const auto roundings =
        static_cast<float>(real(blocking_.block_channels() + 8 + 2 * blocks * blocks) / real(blocking_.channels));
    const int64_t vectors = ceil_div(panel.columns.size, lanes_);
    Redo whole{{0, panel.columns.size}};
    std::array<Redo, max_panel_vectors> by_vector;
    for (int64_t vector = 0; vector < vectors; ++vector)
      by_vector[vector].columns = overlap(whole.columns, {vector * lanes_, lanes_});

    for (int64_t tile = 0; tile < task.tiles.size; ++tile) {
      const Rows sums = sums_of(task, tile);
      std::bitset<max_panel_vectors> failed;
      for (int64_t vector = 0; vector < vectors; ++vector) {
        const auto [first, size] = by_vector[vector].columns;
        failed[vector] = !kernels_.transform_sums({sums.data + first * word, sums.pitch}, size, &panel.scales[first],
                                                  task.outputs[tile], roundings);
      }
      if (2 * failed.count() > vectors) {
        add_to(whole, task, panel, tile);
        continue;
      }
      for (int64_t vector = 0; vector < vectors; ++vector) {
        if (failed[vector]) add_to(by_vector[vector], task, panel, tile);
      }
    }
    convolve_directly(task, panel, whole);
    for (Redo& redo : std::span{by_vector}.first(vectors)) convolve_directly(task, panel, redo);
  }

  void add_to(Redo& redo, Task& task, const Panel& panel, int64_t tile) const {
    redo.tiles[redo.count++] = tile;
    if (redo.count == direct_tiles) convolve_directly(task, panel, redo);
  }

  /// Empties `redo`, and leaves its tiles' pixels where `transform_sums` would.
  void convolve_directly(Task& task, const Panel& panel, Redo& redo) const {
    const int64_t rows = 4 * std::exchange(redo.count, 0);
    if (rows == 0) return;
    task.redone += rows / 4 * redo.columns.size;
    const int64_t skipped = redo.columns.first * word;
    const PostOpRows buffer{{task.transformed_filters, blocking_.panel_columns}};
    // One running sum takes about as many products as in the direct route, and so rounds no worse.
    constexpr int64_t longest_sum = 512;
    const int64_t taps = 3 * blocking_.channels <= longest_sum ? 3 : 1;
    const int64_t blocks = ceil_div(blocking_.channels, longest_sum);
    std::array<const std::byte*, direct_tiles * 4 * 3> table;
    for (int64_t call = 0; call < 9 / taps * blocks; ++call) {
      const int64_t first_tap = call / blocks * taps;
      const Interval channels = part_of(blocking_.channels, blocks, call % blocks);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t corner = (first_tap + tap) / 3 * 4 + (first_tap + tap) % 3;
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t pixel = corner + row % 2 * 4 + row / 2 % 2;
          table[tap * rows + row] = task.table[pixel * task.tiles.size + redo.tiles[row / 4]] + channels.first * word;
        }
      }
      const Rows& weights = panel.filters.taps;
      arithmetic_.multiply(
          {.extent = {rows, redo.columns.size},
           .segments = taps,
           .depth = channels.size,
           .a_table = table.data(),
           .b = weights.data + (first_tap * blocking_.channels + channels.first) * weights.pitch * word + skipped,
           .b_pitch = weights.pitch,
           .post_ops = {.out = buffer, .addend = call > 0 ? buffer : PostOpRows{}}});
    }
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t place = row / 2 % 2 * planes / 2 + row % 2;
      std::memcpy(sums_of(task, redo.tiles[row / 4]).data + place * buffer.pitch * word + skipped,
                  buffer.data + row * buffer.pitch * word, redo.columns.size * word);
    }
  }

  /// Takes the pixels through the epilogue. Those of one output line lie evenly spaced through neighbouring tiles'
  /// sums.
  void store(const Task& task, Interval columns) const {
    const Dims& grid = blocking_.grid;
    const Rows buffer{task.transformed_filters, columns.size};
    for (int64_t tile = 0, count = 0; tile < task.tiles.size; tile += count) {
      const Dims place = index_at(task.tiles.first + tile, grid);
      count = std::min(task.tiles.size - tile, grid[2] - place[2]);
      const Extent extent{std::min(2 * count, output_[2] - 2 * place[2]), columns.size};
      for (int64_t line = 0; line < task.outputs[tile].rows; ++line) {
        const Corner corner{(place[0] * output_[1] + 2 * place[1] + line) * output_[2] + 2 * place[2], columns.first};
        const Rows sums = sums_of(task, tile);
        kernels_.apply_post_ops({sums.data + line * sums.pitch * word, planes / 2 * sums.pitch}, extent,
                                epilogue_.post_ops(task.arguments, corner, buffer));
        epilogue_.complete(task.arguments, corner, extent, buffer);
      }
    }
  }

  ThreadBudget threads_;
  WinogradBlocking blocking_;
  Winograd kernels_;
  int64_t lanes_;
  Arithmetic arithmetic_;
  OperandA image_;
  OperandB filters_;
  Epilogue epilogue_;
  Dims output_;
  Indirection tiles_;
  int64_t sums_offset_ = 0;
  int64_t filters_offset_ = 0;
  int64_t thread_bytes_ = 0;
};

}  // namespace

void offer_winograd(const OfferContext& context) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const Conv& conv = *problem.as<Conv>();
  constexpr std::array<int64_t, 2> ones{1, 1};
  if (conv.window.size != std::array<int64_t, 2>{3, 3} || conv.window.stride != ones || conv.window.dilation != ones ||
      is_transposed(conv) || conv.groups != 1) {
    return context.refuse(winograd_family, "needs a 3x3 filter without stride, dilation or groups");
  }
  if (result_type(problem) != DType::f32) return context.refuse(winograd_family, "needs sums in f32");
  if (const char* obstacle = format_obstacle(machine, problem, FilterFormat::panels)) {
    return context.refuse(winograd_family, obstacle);
  }
  if (!problem.inputs[*plain_input(conv.filter)].constant)
    return context.refuse(winograd_family, "needs a constant filter");
  const Arithmetic arithmetic = widening_arithmetic(machine, DType::f32);
  if (requires_packed_b(context.machine, problem) && fastest_arithmetic(machine, problem).b != arithmetic.b) {
    return context.refuse(winograd_family, needs_second_copy);
  }
  if (conv.filter.shape.back() < least_channels || conv.filter.shape.back() > max_kc) {
    return context.refuse(winograd_family, formatted("takes from {} to {} channels", least_channels, max_kc));
  }
  const auto cycles = [&](int threads) {
    return choose_winograd_blocking(machine, problem, threads).cycles +
           (is_a_staged(problem, arithmetic) ? staging_cycles(machine, conv.image, threads) : 0);
  };
  context.add(winograd_family, "2x2", cycles, WinogradLauncher::prepare);
}

}  // namespace baton::cpu
