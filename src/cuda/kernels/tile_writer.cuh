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
/// lie in `parts` arrays, which are added in order.
template <int rows, int columns, int threads, int parts, class Locate>
class TileWriter {
 public:
  using Sum = config::Sum;

  /// The padding spreads the eight rows that a warp deposits at once over the banks.
  static constexpr int pitch = columns / 16 * 16 + 8;
  static constexpr int bytes = parts * rows * pitch * sizeof(Sum);

  static int offset_of(int part, int row, int column) { return (part * rows + row) * pitch + column; }

  /// Starts to read what the first vectors need, such as a residual, so that it comes while the product is computed.
  TileWriter(const Arguments& args, Locate locate) : args_(args), locate_(locate) { read(0); }

  static void deposit(Sum* sums, int row, int column, Sum first, Sum second) {
    *reinterpret_cast<Lanes<Sum, 2>*>(sums + offset_of(0, row, column)) = {first, second};
  }

  void write(const Sum* sums) {
#pragma unroll 1
    for (int round = 0; round < rounds; round += batch) {
      if (round > 0 && !reads_once) read(round);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const auto [row, column] = place_of(round + i);
        const Target target = target_of(round + i);
        if (target.count <= 0) continue;
        Vector total = *reinterpret_cast<const Vector*>(sums + offset_of(0, row, column));
#pragma unroll
        for (int part = 1; part < parts; ++part) {
          const Vector next = *reinterpret_cast<const Vector*>(sums + offset_of(part, row, column));
#pragma unroll
          for (int lane = 0; lane < Outputs::width; ++lane) total[lane] = math::add(total[lane], next[lane]);
        }
        Outputs::write(args_, target.point, target.count,
                       Outputs::evaluate(args_, target.point, inputs_[reads_once ? 0 : i], total));
      }
    }
  }

 private:
  using Vector = Lanes<Sum, Outputs::width>;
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
