// 3×3 convolution by Winograd's F(m×m, 3×3), which takes (m + 2)² products for a tile of m² pixels, not 9m².
//
// A task transforms some tiles of the image into its scratch memory. Then, for each panel of filters, it multiplies
// them by the transformed filters, one position of the tile at a time, and transforms the sums back.
//
// The transforms would spread a NaN over its whole tile and turn an infinity into NaN, so a tile whose results are not
// all finite is computed again directly. The packed copy holds the plain filters too, for that.
#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "cpu/routes/blocking.hpp"
#include "cpu/routes/epilogue.hpp"
#include "cpu/routes/operand_b.hpp"

namespace baton::cpu {
namespace {

constexpr std::string_view winograd_family = "cpu.winograd";
constexpr int64_t word = sizeof(float);
constexpr int64_t most_positions = 36;
constexpr int64_t most_tiles = table_size / most_positions;

/// The most neighbouring tiles whose pixels go through the epilogue together.
constexpr int64_t run_tiles = 4;

/// The sizes of the work, and how it is cut into tasks.
struct Plan {
  int m;
  Dims grid;  ///< Of the tiles: [n, down, across].
  int64_t channels;
  int64_t filters;
  int64_t panel_columns;
  int64_t tile_parts = 1;
  int64_t panel_parts = 1;
  double cycles = std::numeric_limits<double>::infinity();

  int64_t side() const { return m + 2; }
  int64_t positions() const { return side() * side(); }
  int64_t tiles() const { return element_count(grid); }
  int64_t panels() const { return ceil_div(filters, panel_columns); }

  /// The extra line keeps a tile's positions from falling on the same sets of the cache.
  int64_t channel_pitch() const { return round_up(channels, chunk) + chunk; }

  /// The transformed filters are [panel, position, channel, column].
  int64_t position_bytes() const { return channels * panel_columns * word; }
  int64_t transformed_bytes() const { return panels() * positions() * position_bytes(); }
};

double cycles_of(const Machine& machine, const Problem& problem, const Plan& plan, int threads) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t lanes = machine.kernels->lanes(DType::f32);
  const int64_t tiles = ceil_div(plan.tiles(), plan.tile_parts);
  const int64_t columns = std::min(plan.filters, plan.panel_columns);
  const double panels = real(ceil_div(plan.panels(), plan.panel_parts));
  const double positions = real(plan.positions());
  const double transform = positions * real(tiles) * (plan.m + 4) / std::sqrt(machine.multiply_adds_per_cycle);
  const double product =
      kernel_cycles(machine, widening_arithmetic(machine, DType::f32), {tiles, columns}, {1, plan.channels});
  const double task = transform * (real(ceil_div(plan.channels, lanes)) + panels * real(ceil_div(columns, lanes))) +
                      panels * positions * overlapped(product + 60, real(plan.position_bytes()) / 14);
  const double rounds = real(ceil_div(plan.tile_parts * plan.panel_parts, threads)) + (threads > 1 ? 0.03 : 0);
  // In a model, the other layers have pushed the filters out of the caches.
  return overlapped(rounds * task + real(element_count(problem.shape)) * epilogue_cycles(machine, problem) / threads,
                    real(plan.transformed_bytes()) / memory_bytes_per_cycle(threads));
}

Plan make_plan(const Machine& machine, const Problem& problem, int m, int threads) {
  const Dims& shape = problem.shape;
  Plan plan{m,
            {shape[0], ceil_div(shape[1], m), ceil_div(shape[2], m)},
            problem.as<Conv>()->filter.shape.back(),
            shape.back(),
            machine.kernels->panel_columns(DType::f32)};
  const int64_t tile_bytes = plan.positions() * (plan.channel_pitch() + plan.panel_columns) * word;
  const int64_t fitting = std::clamp<int64_t>(machine.l2_bytes * 7 / 8 / tile_bytes, 18, most_tiles);
  const int64_t fewest = ceil_div(plan.tiles(), fitting);
  Plan best = plan;
  for (plan.panel_parts = 1; plan.panel_parts <= std::min<int64_t>(plan.panels(), threads); plan.panel_parts *= 2) {
    const int64_t even = round_up(fewest, ceil_div(threads, plan.panel_parts));
    for (const int64_t parts : {fewest, even, 2 * even}) {
      plan.tile_parts = std::min(parts, plan.tiles());
      plan.cycles = cycles_of(machine, problem, plan, threads);
      if (plan.cycles < best.cycles) best = plan;
    }
  }
  return best;
}

/// Writes the transformed filters, and after them the plain ones in the microkernel's panels.
class FilterPacker final : public Launcher {
 public:
  FilterPacker(const Machine& machine, const Plan& plan, const OperandB& filters)
      : threads_(machine.budget(machine.threads)),
        plan_(plan),
        transform_(machine.kernels->winograd(plan.m).filter),
        filters_(filters) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const packed = arguments.operands[1].pointer();
    const int64_t words = 9 * plan_.channels;
    parallel_for(threads_, plan_.panels(), [&](int64_t panel) {
      const int64_t first = panel * plan_.panel_columns;
      const Interval columns{first, std::min(plan_.panel_columns, plan_.filters - first)};
      std::byte* const copy = packed + plan_.transformed_bytes() + panel * filters_.packed_bytes({words, 1});
      const Panels plain = filters_.pack(arguments.operands[0].pointer(), 0, {0, words}, columns, copy);
      const int64_t position_words = plan_.position_bytes() / word;
      for (int64_t channel = 0; channel < plan_.channels; ++channel) {
        std::array<const std::byte*, 9> taps;
        for (int tap = 0; tap < 9; ++tap)
          taps[tap] = plain.data + (tap * plan_.channels + channel) * plain.pitch * word;
        std::byte* const to =
            packed + (panel * plan_.positions() * position_words + channel * plan_.panel_columns) * word;
        transform_({taps.data(), 1, {to, plan_.side() * position_words, position_words}, columns.size});
      }
    });
  }

 private:
  ThreadBudget threads_;
  Plan plan_;
  Transform transform_;
  OperandB filters_;
};

class WinogradLauncher final : public Launcher {
 public:
  WinogradLauncher(const Machine& machine, const Problem& problem, const Plan& plan, int threads)
      : threads_(machine.budget(threads)),
        plan_(plan),
        transforms_(machine.kernels->winograd(plan.m)),
        arithmetic_(widening_arithmetic(machine, DType::f32)),
        image_(machine, problem, arithmetic_, threads),
        filters_(*machine.kernels, problem, arithmetic_),
        epilogue_(*machine.kernels, problem, {}),
        tiles_(image_.indirection()) {
    tiles_.output = plan.grid;
    tiles_.window.size = {plan.side(), plan.side()};
    tiles_.window.stride = {plan.m, plan.m};
    const int64_t squares = ceil_div(plan.tiles(), plan.tile_parts) * plan.positions();
    sums_offset_ = squares * plan.channel_pitch() * word;
    pixels_offset_ = sums_offset_ + squares * plan.panel_columns * word;
    thread_bytes_ = pixels_offset_ + (plan.m + 1) * run_tiles * plan.m * plan.panel_columns * word;
  }

  static Prepared prepare(const Machine& machine, const Problem& problem, int m, int threads) {
    const Plan plan = make_plan(machine, problem, m, threads);
    const auto launcher = std::make_shared<WinogradLauncher>(machine, problem, plan, threads);
    Packing packing = launcher->filters_.packing({});
    packing.format += formatted(", after Winograd's of {}", m);
    packing.bytes += plan.transformed_bytes();
    packing.packer = std::make_shared<FilterPacker>(machine, plan, launcher->filters_);
    return {launcher, threads * launcher->thread_bytes_ + launcher->image_.staged_bytes(), {packing}};
  }

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    std::byte* const workspace = arguments.workspace.pointer();
    const std::byte* const image = image_.start(arguments, workspace + threads_.size * thread_bytes_);
    parallel_region(threads_, plan_.tile_parts * plan_.panel_parts, [&](TaskRange& tasks) {
      for (const int64_t number : tasks) {
        const Task task{arguments, image, arguments.operands[filters_.slot()].pointer(),
                        workspace + tasks.thread() * thread_bytes_,
                        part_of(plan_.tiles(), plan_.tile_parts, number % plan_.tile_parts)};
        transform_image(task);
        const Interval panels = part_of(plan_.panels(), plan_.panel_parts, number / plan_.tile_parts);
        for (int64_t panel = panels.first; panel < panels.end(); ++panel) {
          multiply(task, panel, panel + 1 == panels.end());
          transform_sums(task, columns_of(panel));
        }
      }
    });
  }

 private:
  struct Task {
    const Arguments& arguments;
    const std::byte* image;
    const std::byte* filters;
    std::byte* scratch;
    Interval tiles;
  };

  Interval columns_of(int64_t panel) const {
    return {panel * plan_.panel_columns, std::min(plan_.panel_columns, plan_.filters - panel * plan_.panel_columns)};
  }

  void transform_image(const Task& task) const {
    std::array<const std::byte*, table_size> table;
    tiles_.locate(task.image, task.tiles, {0, plan_.positions()}, table.data());
    const int64_t pitch = plan_.channel_pitch();
    for (int64_t tile = 0; tile < task.tiles.size; ++tile) {
      std::byte* const to = task.scratch + tile * plan_.positions() * pitch * word;
      transforms_.image({table.data() + tile, task.tiles.size, {to, plan_.side() * pitch, pitch}, plan_.channels});
    }
  }

  void multiply(const Task& task, int64_t panel, bool is_last) const {
    const int64_t positions = plan_.positions();
    const int64_t bytes = plan_.position_bytes();
    GemmBlock product{.extent = {task.tiles.size, columns_of(panel).size},
                      .depth = plan_.channels,
                      .a = task.scratch,
                      .a_pitch = positions * plan_.channel_pitch() * word,
                      .b = task.filters + panel * positions * bytes,
                      .b_pitch = plan_.panel_columns,
                      .post_ops = {.out = {{task.scratch + sums_offset_, positions * plan_.panel_columns}}}};
    for (int64_t position = 0; position < positions; ++position) {
      product.next = is_last && position + 1 == positions ? Prefetch{} : Prefetch{product.b + bytes, 1, bytes};
      arithmetic_.multiply(product);
      product.a += plan_.channel_pitch() * word;
      product.b += bytes;
      product.post_ops.out.data += plan_.panel_columns * word;
    }
  }

  void transform_sums(const Task& task, Interval columns) const {
    const int64_t m = plan_.m;
    const int64_t pitch = plan_.panel_columns;
    const int64_t line_pitch = run_tiles * m * pitch;
    const Dims& output = image_.indirection().output;
    std::byte* const pixels = task.scratch + pixels_offset_;
    const Rows buffer{pixels + m * line_pitch * word, columns.size};
    std::array<const std::byte*, most_positions> sums;
    for (int64_t done = 0, count = 0; done < task.tiles.size; done += count) {
      const int64_t tile_line = (task.tiles.first + done) / plan_.grid[2];
      const int64_t across = (task.tiles.first + done) % plan_.grid[2];
      count = std::min({run_tiles, task.tiles.size - done, plan_.grid[2] - across});
      bool is_finite = true;
      for (int64_t tile = 0; tile < count; ++tile) {
        for (int64_t position = 0; position < plan_.positions(); ++position) {
          sums[position] = task.scratch + sums_offset_ + ((done + tile) * plan_.positions() + position) * pitch * word;
        }
        is_finite &=
            transforms_.output({sums.data(), 1, {pixels + tile * m * pitch * word, line_pitch, pitch}, columns.size});
      }

      const int64_t top = tile_line % plan_.grid[1] * m;
      const Extent extent{std::min(count * m, output[2] - across * m), columns.size};
      for (int64_t line = 0; line < std::min(m, output[1] - top); ++line) {
        const Corner corner{(tile_line / plan_.grid[1] * output[1] + top + line) * output[2] + across * m,
                            columns.first};
        const PostOps post_ops = epilogue_.post_ops(task.arguments, corner, buffer);
        if (is_finite) {
          transforms_.post_ops({pixels + line * line_pitch * word, pitch}, extent, post_ops);
        } else {
          convolve_directly(task, corner, extent, post_ops);
        }
        epilogue_.complete(task.arguments, corner, extent, buffer);
      }
    }
  }

  void convolve_directly(const Task& task, Corner corner, Extent extent, const PostOps& post_ops) const {
    const Panels plain = filters_.prepacked(task.filters + plan_.transformed_bytes(), 0, 0, corner.column);
    GemmBlock product{.extent = extent, .b = plain.data, .b_pitch = plain.pitch, .post_ops = post_ops};
    std::array<const std::byte*, table_size> table;
    image_.locate(task.image, {0, {corner.row, extent.rows}, {0, 9}, {0, plan_.channels}}, table.data(), product);
    arithmetic_.multiply(product);
  }

  ThreadBudget threads_;
  Plan plan_;
  Winograd transforms_;
  Arithmetic arithmetic_;
  OperandA image_;
  OperandB filters_;
  Epilogue epilogue_;
  Indirection tiles_;

  // A seat's workspace holds the transformed tiles, their sums for one panel, and a run's pixels.
  int64_t sums_offset_ = 0;
  int64_t pixels_offset_ = 0;
  int64_t thread_bytes_ = 0;
};

}  // namespace

void offer_winograd(const OfferContext& context) {
  const Machine& machine = context.machine;
  const Problem& problem = *context.problem;
  const Conv& conv = *problem.as<Conv>();
  constexpr std::array<int64_t, 2> ones{1, 1};
  if (conv.window.size != std::array<int64_t, 2>{3, 3} || conv.window.stride != ones || conv.window.dilation != ones ||
      conv.image_dilation != ones || conv.groups != 1) {
    return context.refuse(winograd_family, "needs a 3x3 filter without stride, dilation or groups");
  }
  if (result_type(problem) != DType::f32) return context.refuse(winograd_family, "needs sums in f32");
  if (!plain_input(conv.filter) || !problem.inputs[*plain_input(conv.filter)].constant) {
    return context.refuse(winograd_family, "needs a constant filter");
  }
  // The rounding errors of fewer channels don't average out to within the bound of a direct convolution.
  if (conv.filter.shape.back() < 16 || conv.filter.shape.back() > max_kc) {
    return context.refuse(winograd_family, formatted("takes from 16 to {} channels", max_kc));
  }
  const bool stages = is_a_staged(problem, widening_arithmetic(machine, DType::f32));
  for (const int m : {2, 4}) {
    const auto cycles = [&](int threads) {
      return make_plan(machine, problem, m, threads).cycles +
             (stages ? staging_cycles(machine, conv.image, threads) : 0);
    };
    context.add(winograd_family, formatted("{0}x{0}", m), cycles,
                [m](const Machine& described, const Problem& layer, int threads) {
                  return WinogradLauncher::prepare(described, layer, m, threads);
                });
  }
}

}  // namespace baton::cpu
