// The epilogue of a small tile whose k is split among the warps of one block.
#pragma once

#include "generated.cuh"

template <int rows, int columns, int split_k, int threads>
class SplitSums {
 public:
  /// What the outputs read for a thread's first element, such as a residual, arrives during the main loop.
  SplitSums(const Arguments& args, Index top, Index left) : args_(args), top_(top), left_(left) {
    if (exists(threadIdx.x)) inputs_ = Outputs::read(args, point_of(threadIdx.x), 1);
  }

  static f32& partial(int share, int row, int column) {
    __shared__ f32 partials[split_k][rows][columns];
    return partials[share][row][column];
  }

  /// All threads call this, after a barrier that follows their partial sums.
  void write() {
#pragma unroll 1
    for (int round = 0; round < ceil_div(rows * columns, threads); ++round) {
      const u32 item = round * threads + threadIdx.x;
      if (!exists(item)) continue;
      const Point at = point_of(item);
      if (round > 0) inputs_ = Outputs::read(args_, at, 1);
      Lanes<f32, 1> total{};
#pragma unroll
      for (int share = 0; share < split_k; ++share) total[0] += partial(share, item / columns, item % columns);
      Outputs::write(args_, at, 1, Outputs::evaluate(args_, at, inputs_, total));
    }
  }

 private:
  Point point_of(u32 item) const { return {0, top_ + int(item / columns), left_ + int(item % columns)}; }
  bool exists(u32 item) const {
    return item < rows * columns && point_of(item)[1] < args_.m && point_of(item)[2] < args_.n;
  }

  const Arguments& args_;
  Index top_, left_;
  Outputs::Inputs inputs_;
};
