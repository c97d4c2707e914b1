// A Map over [batches, rows, columns] that resamples an image along its rows and columns, as Resize does. Each output
// is a weighted sum of a few lines, and a line is a row of the image that has been resampled along the columns.
//
// A thread owns a vector of columns, finds their taps once, and walks down a run of rows. It keeps the last few lines
// in a ring of registers, so when the image is enlarged, most rows need one new line or none. A warp's threads share
// their run, and find its taps together.
//
// The trap is that registers can't be indexed, and shifting the ring would take as many instructions as the sums. So
// the loop is over the lines, not the rows, and is unrolled for a whole turn of the ring.
#include "generated.cuh"

using Element = config::Element;
using Value = Compute<Element>;
using Line = Lanes<Value, Outputs::width>;

/// Where the channels are last and fill vectors, a thread's lanes lie within one pixel, and load together.
constexpr int pixels = config::has_vector_loads ? 1 : Outputs::width;
using Loaded = Pack<Element, Outputs::width / pixels>;

/// The lines whose loads are in flight.
constexpr int lines_ahead = 2;
constexpr int ring_period = config::row_taps > lines_ahead ? config::row_taps : lines_ahead;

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

/// Two instructions, where the compiler would take four, and hold each offset in 64 bits.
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

  bool are_inside() const { return outside_ == 0; }

  /// A tap outside the image loads the first row or column, and is zeroed later, so that no load has a condition.
  Pixels load(Index row) const {
    const Element* const start = first_ + (row < 0 ? 0 : row) * args_.row_stride;
    Pixels taken{row};
#pragma unroll
    for (int i = 0; i < pixels * config::column_taps; ++i)
      taken.loaded[i] = Loaded::load(advanced(start, offsets_[i / config::column_taps][i % config::column_taps]));
    return taken;
  }

  Line blend(Pixels taken, bool are_inside) const {
    auto& [row, loaded] = taken;
#pragma unroll
    for (int i = 0; i < pixels * config::column_taps; ++i) {
      if (!are_inside && (row < 0 || (outside_ >> i & 1) != 0)) loaded[i] = {};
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

/// The lines that a run of rows needs, in order, with each that neighbouring rows share listed once. A row's lines are
/// then the last `config::row_taps` before its end in the list. Lane `i` keeps row `i`, and all lanes call together.
class LineList {
 public:
  LineList(const Arguments& args, Index first_row, int rows)
      : taps_(args, {0, first_row + smaller(lane_id(), rows - 1), 0}, args.image_rows) {
    end_ = config::row_taps;
#pragma unroll
    for (int shift = config::row_taps - 1; shift >= 0; --shift) {
      bool keeps = lane_id() > 0;
#pragma unroll
      for (int j = 0; j + shift < config::row_taps; ++j)
        keeps &= taps_.positions[j] == __shfl_up_sync(full_mask, taps_.positions[j + shift], 1);
      if (keeps) end_ = shift;
    }
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const int earlier = __shfl_up_sync(full_mask, end_, distance);
      if (lane_id() >= distance) end_ += earlier;
    }
    size_ = __shfl_sync(full_mask, end_, rows - 1);
    if (lane_id() >= rows) end_ = size_ + 1;
  }

  int size() const { return size_; }

  /// How many rows need no more than the first `count` lines.
  int rows_within(int count) const { return __popc(__ballot_sync(full_mask, end_ <= count)); }

  /// The image's row for a line. The last line stands in for those after it.
  Index image_row(int line) const {
    line = smaller(line, size_ - 1);
    Index position = taps_.positions[0];
#pragma unroll
    for (int j = 1; j < config::row_taps; ++j)
      position = line - end_ == j - config::row_taps ? taps_.positions[j] : position;
    return __shfl_sync(full_mask, position, rows_within(line));
  }

  bool are_inside() const {
    bool is_so = true;
#pragma unroll
    for (int j = 0; j < config::row_taps; ++j) is_so &= taps_.positions[j] >= 0;
    return is_so;
  }

  Value weight(int row, int tap) const {
    return config::weighs_rows ? __shfl_sync(full_mask, taps_.weights[tap], row) : Value(1);
  }

 private:
  RowTaps taps_;
  int end_;
  int size_;
};

/// Calls `write(row, lines, the place of its first line among them)` for each row of the run.
template <bool are_inside>
void walk(const LineList& list, const Columns& columns, const auto& write) {
  Pixels ahead[lines_ahead];
#pragma unroll
  for (int i = 0; i < lines_ahead; ++i) ahead[i] = columns.load(list.image_row(i));
  Line lines[config::row_taps] = {};
#pragma unroll 1
  for (int first = 0, row = 0; first < list.size(); first += ring_period) {
#pragma unroll
    for (int turn = 0; turn < ring_period; ++turn) {
      const int line = first + turn;
      if (turn > 0 && line >= list.size()) continue;
      lines[turn % config::row_taps] = columns.blend(ahead[turn % lines_ahead], are_inside);
      ahead[turn % lines_ahead] = columns.load(list.image_row(line + lines_ahead));
#pragma unroll 1
      for (const int end = list.rows_within(line + 1); row < end; ++row) write(row, lines, turn + 1);
    }
  }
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

  const LineList list{args, first_row, int(rows)};
  const Columns columns{args, batch, column};
  const auto write = [&](int row, const Line(&lines)[config::row_taps], int oldest) {
    const Point at{batch, first_row + row, column};
    const Outputs::Inputs inputs = Outputs::read(args, at, Outputs::width);
    Line sums;
#pragma unroll
    for (int j = 0; j < config::row_taps; ++j) {
      const Line& line = lines[(oldest + j) % config::row_taps];
      const Value weight = list.weight(row, j);
#pragma unroll
      for (int lane = 0; lane < Outputs::width; ++lane)
        sums[lane] = j == 0 ? line[lane] * weight : math::multiply_add(line[lane], weight, sums[lane]);
    }
    if (item < args.vectors) Outputs::write(args, at, Outputs::width, Outputs::evaluate(args, at, inputs, sums));
  };
  // The taps of a Resize are all inside the image, and testing them would be a third of its instructions.
  const bool are_inside = __all_sync(full_mask, list.are_inside() && columns.are_inside());
  are_inside ? walk<true>(list, columns, write) : walk<false>(list, columns, write);
}
