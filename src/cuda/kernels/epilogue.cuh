// The epilogue that takes any outputs. The tensor cores leave a tile's sums scattered over the threads, so they pass
// through shared memory, and each thread then finishes vectors of neighbouring columns.
#pragma once

#include "generated.cuh"

/// Where a vector of a tile goes, and how many columns are left there. With none left it is outside the outputs.
struct Target {
  Point point;
  Index count;
};

/// Finishes `rows` by `columns` elements with `threads` threads. `locate(row, column)` gives each Target. The sums
/// lie in `partials` arrays, which are added in order.
template <int rows, int columns, int threads, int partials, class Locate>
class TileEpilogue {
 public:
  using Accumulator = config::Accumulator;

  /// The padding spreads the eight rows that a warp deposits at once over the banks.
  static constexpr int pitch = columns / 16 * 16 + 8;
  static constexpr int bytes = partials * rows * pitch * sizeof(Accumulator);

  static int offset_of(int partial, int row, int column) { return (partial * rows + row) * pitch + column; }

  /// Starts to read what the first vectors need, such as a residual, so that it comes while the product is computed.
  TileEpilogue(const Arguments& args, Locate locate) : args_(args), locate_(locate) { read(0); }

  static void deposit(Accumulator* accum, int row, int column, Accumulator first, Accumulator second) {
    *reinterpret_cast<Lanes<Accumulator, 2>*>(accum + offset_of(0, row, column)) = {first, second};
  }

  void write(const Accumulator* accum) {
#pragma unroll 1
    for (int round = 0; round < rounds; round += batch) {
      if (round > 0 && !reads_once) read(round);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const auto [row, column] = place_of(round + i);
        const Target target = target_of(round + i);
        if (target.count <= 0) continue;
        Vector total = *reinterpret_cast<const Vector*>(accum + offset_of(0, row, column));
#pragma unroll
        for (int partial = 1; partial < partials; ++partial) {
          const Vector next = *reinterpret_cast<const Vector*>(accum + offset_of(partial, row, column));
#pragma unroll
          for (int lane = 0; lane < Outputs::width; ++lane) total[lane] = math::add(total[lane], next[lane]);
        }
        Outputs::write(args_, target.point, target.count,
                       Outputs::evaluate(args_, target.point, inputs_[reads_once ? 0 : i], total));
      }
    }
  }

 private:
  using Vector = Lanes<Accumulator, Outputs::width>;
  struct Place {
    int row, column;
  };

  static constexpr int across = columns / Outputs::width;
  static constexpr int rounds = ceil_div(rows * across, threads);
  static constexpr int batch = smaller(rounds, 4);

  // Then a thread keeps to the same columns, and a bias is the same for all its vectors.
  static constexpr bool keeps_columns = threads % across == 0;
  static constexpr bool reads_once = keeps_columns && Outputs::reads_by_column;

  static Place place_of(int round) {
    const u32 item = threadIdx.x + (keeps_columns ? 0 : round * threads);
    return {int(item / across) + (keeps_columns ? round * (threads / across) : 0), int(item % across * Outputs::width)};
  }

  Target target_of(int round) const {
    const auto [row, column] = place_of(round);
    Target target = locate_(row, column);
    if (rows * across % (threads * batch) != 0 && row >= rows) target.count = 0;
    return target;
  }

  void read(int round) {
#pragma unroll
    for (int i = 0; i < (reads_once ? 1 : batch); ++i) {
      const Target target = target_of(round + i);
      if (target.count > 0) inputs_[i] = Outputs::read(args_, target.point, target.count);
    }
  }

  const Arguments& args_;
  Locate locate_;
  Outputs::Inputs inputs_[reads_once ? 1 : batch];
};
