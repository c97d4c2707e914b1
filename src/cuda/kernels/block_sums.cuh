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

  /// All threads call this, once they have written their partial sums.
  void write() {
    __syncthreads();
    for (int item = threadIdx.x; item < rows * columns; item += threads) {
      if (!exists(item)) continue;
      const Point at = point_of(item);
      if (item != threadIdx.x) inputs_ = Outputs::read(args_, at, 1);
      Lanes<f32, 1> total{};
#pragma unroll
      for (int share = 0; share < split_k; ++share) total[0] += partial(share, item / columns, item % columns);
      Outputs::write(args_, at, 1, Outputs::evaluate(args_, at, inputs_, total));
    }
  }

 private:
  Point point_of(int item) const { return {0, top_ + item / columns, left_ + item % columns}; }
  bool exists(int item) const {
    return item < rows * columns && point_of(item)[1] < args_.m && point_of(item)[2] < args_.n;
  }

  const Arguments& args_;
  Index top_, left_;
  Outputs::Inputs inputs_;
};
