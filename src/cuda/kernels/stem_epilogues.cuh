// The two epilogues of stem.cu. Each warp deposits its accumulators at the start of shared memory, and after a barrier
// the whole block writes the outputs from there.
#pragma once

#include "epilogue.cuh"
#include "warp_mma.cuh"

constexpr int threads = config::warps * warp_size;
constexpr int tile_width = 16;
constexpr int tile_height = config::warps * config::lines_per_warp;

using Accumulator = config::Accumulator;
using Accumulators = WarpAccumulators<config::lines_per_warp, config::filters / 16>;

/// Where a tile starts in the convolution's result.
struct Origin {
  Index image, line, across, filter;
};

/// The tile's pixels are numbered line by line.
inline int first_pixel_of_warp() { return warp_id() * config::lines_per_warp * tile_width; }

struct Locate {
  const Arguments& args;
  Origin origin;

  Target operator()(int pixel, int column) const {
    const Index line = origin.line + u32(pixel) / tile_width;
    const Index across = origin.across + u32(pixel) % tile_width;
    const Point point{(origin.image * args.lines + line) * args.line_pixels + across, origin.filter + column};
    const bool is_inside = line >= 0 && line < args.lines && across >= 0 && across < args.line_pixels;
    return {point, is_inside ? args.n - point[1] : 0};
  }
};

#if BATON_POOLS
/// Takes the maximum over windows of the tile, so that the convolution's result is never stored. Tiles overlap as the
/// windows do.
class Epilogue {
 public:
  Epilogue(const Arguments& args, Origin origin) : args_(args), origin_(origin) {}

  void deposit(const Accumulators& accum) const {
    const int first = first_pixel_of_warp();
    const Locate locate{args_, origin_};
    Pair pairs[Accumulators::lane_rows][Accumulators::lane_columns / 2];
    Accumulators::for_each_element([&](int i, int j) {
      if (j % 2 != 0) return;
      // A pair outside the result reads its inputs from inside, and is then replaced by the lowest value.
      const auto [point, count] = locate(first + Accumulators::row_of(i), Accumulators::column_of(j));
      const Point at{count > 0 ? point[0] : 0, smaller(point[1], (args_.n - 1) & ~1)};
      const auto inputs = Link::read(args_, at, args_.n - at[1]);
      const Pair pair = Link::value(args_, at, inputs, Lanes<Accumulator, 2>{accum.at(i, j), accum.at(i, j + 1)});
      const auto lowest = math::lowest<config::Link>();
      pairs[i][j / 2] = count > 0 ? pair : Pair::of(Lanes<Compute<config::Link>, 2>{lowest, lowest});
    });
    Accumulators::for_each_element([&](int i, int j) {
      if (j % 2 == 0) pairs[i][j / 2].store(place_of(first + Accumulators::row_of(i), Accumulators::column_of(j)));
    });
  }

  void write() const {
    constexpr int vectors = config::filters / Outputs::width;
    constexpr int windows_across = config::advance_x / config::pool_stride_x;
    constexpr int items = config::advance_y / config::pool_stride_y * windows_across * vectors;
    const Index first_line = divide(origin_.line + config::overhang_y, config::pool_stride_y).quotient;
    const Index first_across = divide(origin_.across + config::overhang_x, config::pool_stride_x).quotient;
#pragma unroll
    for (int round = 0; round < ceil_div(items, threads); ++round) {
      const u32 item = round * threads + threadIdx.x;
      const int down = item / vectors / windows_across;
      const int across = item / vectors % windows_across;
      const int column = item % vectors * Outputs::width;
      const Index count = args_.n - origin_.filter - column;
      if (item >= items || first_line + down >= args_.pooled_lines || first_across + across >= args_.pooled_pixels ||
          count <= 0) {
        continue;
      }
      const Index line = origin_.image * args_.pooled_lines + first_line + down;
      const int corner = down * config::pool_stride_y * tile_width + across * config::pool_stride_x;
      finish<Outputs>(args_, {line * args_.pooled_pixels + first_across + across, origin_.filter + column}, count,
                      greatest_in_window(corner, column));
    }
  }

 private:
  using Pair = Pack<config::Link, 2>;
  using Vector = Pack<config::Link, Outputs::width>;

  /// The padding avoids bank conflicts between the eight pixels that a warp deposits at once.
  static constexpr int pitch = config::filters + chunk_bytes / sizeof(config::Link);
  static_assert(tile_height * tile_width * pitch * sizeof(config::Link) <= config::patch_offset);

  static config::Link* place_of(int pixel, int column) {
    return reinterpret_cast<config::Link*>(shared_memory) + pixel * pitch + column;
  }

  static Vector greatest_in_window(int corner, int column) {
    Vector greatest = Vector::load(place_of(corner, column));
#pragma unroll
    for (int tap = 1; tap < config::pool_size_y * config::pool_size_x; ++tap) {
      const int pixel = corner + tap / config::pool_size_x * tile_width + tap % config::pool_size_x;
      const Vector next = Vector::load(place_of(pixel, column));
#pragma unroll
      for (int word = 0; word < Outputs::width / Vector::per_word; ++word) {
        greatest.words[word] = math::maximum_of_words<config::Link>(greatest.words[word], next.words[word]);
      }
    }
    return greatest;
  }

  const Arguments& args_;
  Origin origin_;
};
#else
class Epilogue {
 public:
  Epilogue(const Arguments& args, Origin origin) : epilogue_(args, {args, origin}) {}

  void deposit(const Accumulators& accum) const {
    const int first = first_pixel_of_warp();
    accum.for_each_pair([&](int row, int column, Accumulator x, Accumulator y) {
      Shared::deposit(tile_accum(), first + row, column, x, y);
    });
  }

  void write() { epilogue_.write(tile_accum()); }

 private:
  using Shared = TileEpilogue<tile_height * tile_width, config::filters, threads, 1, Locate>;
  static_assert(Shared::bytes <= config::patch_offset);

  static Accumulator* tile_accum() { return reinterpret_cast<Accumulator*>(shared_memory); }

  Shared epilogue_;
};
#endif
