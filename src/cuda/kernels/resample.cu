// A Map over [batches, rows, columns] that resamples an image along its rows and columns, as Resize does. Each output
// is a weighted sum of a few lines, and a line is a row of the image that has been resampled along the columns.
//
// A thread owns a vector of columns, finds their taps once, and walks down a run of rows. It keeps the last row's lines
// in registers, so when the image is enlarged, most rows load one new line or none, and that a row ahead. A warp's
// threads share their run: lane `i` finds the taps of row `i`, and hands them to the others.
#include "generated.cuh"

using Element = config::Element;
using Value = Compute<Element>;
using Line = Lanes<Value, Outputs::width>;

/// Where the channels are last and fill vectors, a thread's lanes lie within one pixel, and load together.
constexpr int pixels = config::has_vector_loads ? 1 : Outputs::width;
using Loaded = Pack<Element, Outputs::width / pixels>;

/// The positions that one output reads along an axis, with -1 for those outside the image, and their weights.
template <class Axis, int count>
struct Taps {
  Taps() = default;
  Taps(const Arguments& args, Point at, Index extent) {
    const auto inputs = Axis::read(args, at, 1);
    const auto wanted = Axis::positions(args, at, inputs, NoResults{});
    const auto shares = Axis::weights(args, at, inputs, NoResults{});
#pragma unroll
    for (int i = 0; i < count; ++i) {
      positions[i] = u64(wanted[i][0]) < u64(extent) ? Index(wanted[i][0]) : -1;
      weights[i] = shares[i][0];
    }
  }

  Index positions[count];
  Value weights[count];
};

using RowTaps = Taps<Down, config::row_taps>;
using ColumnTaps = Taps<Across, config::column_taps>;

/// One instruction, where the compiler would take four, and hold each offset in 64 bits.
inline const Element* advanced(const Element* first, Index offset) {
  if constexpr (sizeof(Index) == 8) return first + offset;
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(first) : "r"(int(offset)), "n"(int(sizeof(Element))));
  return in_global_memory(first);
}

/// What a thread has loaded of one row of the image.
struct Pixels {
  Index row;
  Loaded loaded[pixels * config::column_taps];
};

class Columns {
 public:
  Columns(const Arguments& args, Index batch, Index column)
      : args_(args), first_(Image::address(args, {batch, 0, column})) {
#pragma unroll
    for (int pixel = 0; pixel < pixels; ++pixel) {
      taps_[pixel] = {args, {batch, 0, column + pixel}, args.image_columns};
      const Index channel = Index(Image::address(args, {batch, 0, column + pixel}) - first_);
#pragma unroll
      for (int i = 0; i < config::column_taps; ++i) {
        const Index position = taps_[pixel].positions[i];
        outside_ |= u32{position < 0} << (pixel * config::column_taps + i);
        offsets_[pixel][i] = (position < 0 ? 0 : position) * args.column_stride + channel;
      }
    }
  }

  /// A tap outside the image loads the first row or column, and is zeroed later, so that no load has a condition.
  Pixels load(Index row) const {
    const Element* const start = first_ + (row < 0 ? 0 : row) * args_.row_stride;
    Pixels taken{row};
#pragma unroll
    for (int i = 0; i < pixels * config::column_taps; ++i)
      taken.loaded[i] = Loaded::load(advanced(start, offsets_[i / config::column_taps][i % config::column_taps]));
    return taken;
  }

  Line blend(Pixels taken) const {
    auto& [row, loaded] = taken;
    if (row < 0 || outside_ != 0) {
#pragma unroll
      for (int i = 0; i < pixels * config::column_taps; ++i) {
        if (row < 0 || (outside_ >> i & 1) != 0) loaded[i] = {};
      }
    }
    Line sums;
#pragma unroll
    for (int lane = 0; lane < Outputs::width; ++lane) {
      const int pixel = lane % pixels;
#pragma unroll
      for (int i = 0; i < config::column_taps; ++i) {
        const Value value = loaded[pixel * config::column_taps + i][lane / pixels];
        const Value weight = taps_[pixel].weights[i];
        sums[lane] = i == 0 ? value * weight : math::multiply_add(value, weight, sums[lane]);
      }
    }
    return sums;
  }

 private:
  const Arguments& args_;
  const Element* first_;
  ColumnTaps taps_[pixels];
  Index offsets_[pixels][config::column_taps];
  u32 outside_ = 0;  ///< A bit for each tap of each pixel.
};

/// A bit for each row of the run whose lines are those of the row above it, from number `shift` on.
inline u32 rows_that_keep_lines(const RowTaps& own, int shift) {
  bool keeps = lane_id() > 0;
#pragma unroll
  for (int j = 0; j + shift < config::row_taps; ++j)
    keeps &= own.positions[j] == __shfl_up_sync(full_mask, own.positions[j + shift], 1);
  return __ballot_sync(full_mask, keeps);
}

extern "C" __global__ void __launch_bounds__(config::threads) resample(const __grid_constant__ Arguments args) {
  const auto [run, warp] = divide(Index(blockIdx.x) * (config::threads / warp_size) + warp_id(), args.warps_in_run);
  const Index item = warp * warp_size + lane_id();
  const auto [batch, vector] = divide(smaller(item, args.vectors - 1), args.vectors_in_row);
  const Index column = vector * Outputs::width;
  const Index first_row = run * args.run_rows;
  const Index rows = smaller(args.run_rows, args.rows - first_row);
  pdl_wait();
  if (rows <= 0) return;

  const RowTaps own{args, {0, first_row + smaller(lane_id(), rows - 1), 0}, args.image_rows};
  const Columns columns{args, batch, column};
  const u32 staying = rows_that_keep_lines(own, 0);
  const u32 sliding = rows_that_keep_lines(own, 1) & ~staying;
  const auto load = [&](int row, int tap) { return columns.load(__shfl_sync(full_mask, own.positions[tap], row)); };
  Pixels ahead{};
  const auto load_ahead = [&](int row) {
    if (const u32 later = sliding >> row >> 1) ahead = load(row + __ffs(later), config::row_taps - 1);
  };
  load_ahead(0);
  Line lines[config::row_taps];
#pragma unroll 1
  for (int i = 0; i < rows; ++i) {
    const Point at{batch, first_row + i, column};
    const Outputs::Inputs inputs = Outputs::read(args, at, Outputs::width);
    if ((sliding >> i & 1) != 0) {
#pragma unroll
      for (int j = 0; j < config::row_taps; ++j)
        lines[j] = j + 1 < config::row_taps ? lines[j + 1] : columns.blend(ahead);
      load_ahead(i);
    } else if ((staying >> i & 1) == 0) {
      Pixels taken[config::row_taps];
#pragma unroll
      for (int j = 0; j < config::row_taps; ++j) taken[j] = load(i, j);
#pragma unroll
      for (int j = 0; j < config::row_taps; ++j) lines[j] = columns.blend(taken[j]);
    }
    Line sums;
#pragma unroll
    for (int j = 0; j < config::row_taps; ++j) {
      const Value weight = config::weighs_rows ? __shfl_sync(full_mask, own.weights[j], i) : Value(1);
#pragma unroll
      for (int lane = 0; lane < Outputs::width; ++lane)
        sums[lane] = j == 0 ? lines[j][lane] * weight : math::multiply_add(lines[j][lane], weight, sums[lane]);
    }
    if (item < args.vectors) Outputs::write(args, at, Outputs::width, Outputs::evaluate(args, at, inputs, sums));
  }
}
