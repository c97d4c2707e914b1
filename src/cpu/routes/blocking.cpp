#include "cpu/routes/blocking.hpp"

#include <algorithm>
#include <numeric>

namespace baton::cpu {
namespace {

// In cycles, fitted on Zen 4 and Sapphire Rapids.
constexpr double launch_cycles = 80;
constexpr double task_cycles = 150;
constexpr double tile_cycles = 30;
constexpr double segment_cycles = 8;

/// The share of a transfer's time that is not hidden behind the multiplying.
constexpr double exposed = 0.3;

double real(int64_t value) { return static_cast<double>(value); }

int64_t knob(const char* name, int64_t usual) {
  const char* value = std::getenv(name);
  return value ? std::atoll(value) : usual;
}

int64_t block_bytes(const Machine& machine, Feed feed) {
  // A packed constant shares the cache with its next block, which is on its way in.
  return knob("KB", machine.core_cache_bytes / (feed == Feed::prepacked ? 4 : 2) >> 10) << 10;
}

void cut_depth(const Machine& machine, const ProductWork& work, Blocking& blocking) {
  const int64_t fitting = block_bytes(machine, work.feed) / (blocking.task.columns * work.arithmetic.word_bytes());
  const int64_t deepest = std::min(fitting, deepest_block);
  const auto [segments, depth] = work.row;
  const int64_t most_segments = std::clamp<int64_t>(deepest / std::max<int64_t>(depth, 1), 1, table_size / 24);
  blocking.depth_parts = std::max<int64_t>(ceil_div(depth, deepest), 1);
  blocking.segment_parts = ceil_div(segments, most_segments);
  const int64_t step_segments = ceil_div(segments, blocking.segment_parts);
  blocking.step_words = step_segments * ceil_div(depth, blocking.depth_parts);
  blocking.group_rows = std::min(knob("GR", 96), table_size / step_segments / strip_height * strip_height);
}

double cycles_of(const Machine& machine, const ProductWork& work, const Blocking& blocking, int threads) {
  const auto [rows, columns] = blocking.task;
  const double words = real(work.row.words());
  const double word_bytes = work.arithmetic.word_bytes();
  const int64_t lanes = machine.kernels->lanes(work.arithmetic.sum);
  const int64_t panel = machine.kernels->panel_columns(work.arithmetic.sum);
  const double vectors = real(ceil_div(work.size.n, lanes)) * real(columns) / real(round_up(work.size.n, panel));
  const double steps = real(blocking.segment_parts * blocking.depth_parts);
  const double strips = real(ceil_div(rows, strip_height));
  const double tiles = strips * real(columns / panel);

  // A sum waits four cycles for the one before it, and B comes from the second-level cache.
  const double step = std::max({real(rows) * vectors * real(lanes) / work.arithmetic.words_per_cycle, 4 * tiles,
                                strips * vectors * machine.kernels->vector_bytes / 24});
  double task =
      task_cycles + words * step * 1.02 + tiles * (steps * tile_cycles + real(work.row.segments) * segment_cycles);
  task += real(rows) * vectors * (steps * 1.5 + work.epilogue_cycles * real(lanes));
  task += real(rows) * (real(work.row.segments) + (work.copies_left ? words * 0.5 : 0));
  if (work.feed == Feed::packed) task += words * vectors * real(lanes) * work.pack_cycles;
  const double moved = (real(rows) + vectors * real(lanes)) * words * word_bytes;
  task += exposed * moved / 16;

  const int64_t tasks = work.size.batch * blocking.row_parts * blocking.column_parts;
  const double bytes = real(work.size.batch) * word_bytes *
                       ((real(work.size.m) / real(work.row.segments) + real(work.size.n)) * words +
                        real(work.size.m) * real(work.size.n));
  // Threads never run at quite one speed, and the last task then keeps the others waiting.
  const double rounds = real(ceil_div(tasks, threads)) + (threads > 1 ? 0.03 : 0);
  return launch_cycles + std::max(rounds * task, traffic_cycles(machine, bytes, threads));
}

}  // namespace

Blocking choose_blocking(const Machine& machine, const ProductWork& work, int threads) {
  const auto [batch, m, n, k] = work.size;
  const int64_t panel = machine.kernels->panel_columns(work.arithmetic.sum);
  const int64_t panels = ceil_div(n, panel);
  const int64_t usual_depth = std::clamp<int64_t>(work.row.words(), 64, knob("KC", 512));
  const int64_t most_panels =
      std::max<int64_t>(block_bytes(machine, work.feed) / (usual_depth * machine.kernels->panel_bytes), 1);

  Blocking best{.cycles = std::numeric_limits<double>::infinity()};
  const auto consider = [&](int64_t row_parts, int64_t column_parts) {
    Blocking blocking{.row_parts = row_parts, .column_parts = column_parts};
    blocking.task = {ceil_div(m, row_parts), ceil_div(panels, column_parts) * panel};
    cut_depth(machine, work, blocking);
    blocking.cycles = cycles_of(machine, work, blocking, threads);
    if (blocking.cycles < best.cycles) best = blocking;
  };

  // Sums that wait in a buffer for the next step should stay in the cache.
  const int64_t most_rows = work.epilogue_cycles > 0 && work.row.words() > usual_depth ? 768 : m;
  const int64_t fewest_rows = ceil_div(m, most_rows);
  const int64_t fewest_columns = ceil_div(panels, most_panels);
  for (int64_t width = ceil_div(panels, fewest_columns); width >= 1; width = std::min(width - 1, width * 7 / 8)) {
    const int64_t column_parts = ceil_div(panels, width);
    consider(fewest_rows, column_parts);
    const int64_t fitting = threads / std::gcd<int64_t>(threads, batch * column_parts);
    for (int64_t parts = round_up(fewest_rows, fitting); threads > 1 && parts <= m && parts <= 16 * fitting;
         parts *= 2) {
      consider(parts, column_parts);
    }
    if (threads == 1 || batch * column_parts >= 8 * threads) break;
  }
  best.rows_are_outer = m / work.row.segments > n;
  return best;
}

}  // namespace baton::cpu
