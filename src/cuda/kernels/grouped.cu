// A convolution whose groups have at most 32 filters, on `mma.sync`. Such a group is too narrow to fill a tile, so
// there is no shared memory: a warp loads one group's fragments straight from global memory, `config::channels` at a
// time. It owns 16 strips of `config::rows` output pixels, one above the other, which share the pixels that their
// windows cover. A block's warps take enough neighbouring groups to use 64 bytes of each pixel, and else share their
// weights in L1.
//
// The trap is that the instruction deals channels out to lanes in pairs, and loads of 4 bytes would be slow. The order
// of a sum is free, as is that of the filters, so each lane takes a contiguous quarter of both.
#include "warp_mma.cuh"
#include "window.cuh"

constexpr int lane_channels = config::channels / 4;
constexpr int lane_filters = config::filters / 4;
using Channels = Pack<config::ElementA, lane_channels>;
using Accumulators = WarpAccumulators<config::rows, ceil_div(config::filters, 16)>;

constexpr int span = (config::rows - 1) * config::stride_y + (config::taps_y - 1) * config::dilation_y + 1;
constexpr bool shares_loads = span <= config::rows * config::taps_y;
constexpr int loads = shares_loads ? span : config::rows * config::taps_y;

constexpr int offset_of(int row, int tap) { return row * config::stride_y + tap * config::dilation_y; }
constexpr int load_for(int row, int tap) { return shares_loads ? offset_of(row, tap) : row * config::taps_y + tap; }
constexpr int offset_of(int load) {
  return shares_loads ? load : offset_of(load / config::taps_y, load % config::taps_y);
}

/// A group of 8 channels fills half of the instruction's k. The other half is 0 in both operands.
inline u32 word_of(const Channels& channels, int number) {
  return number < lane_channels / 2 ? channels.words[number] : 0;
}

/// The last of a group's channels may not reach all lanes. Those then hold 0 in both operands.
inline bool is_in_group(const Arguments& args, Index channel) {
  return args.group_channels % config::channels == 0 || channel < args.group_channels;
}

/// A lane loads and stores for two strips, which are the instruction's rows `lane / 4` and `lane / 4 + 8`.
struct Strip {
  Strip(const Arguments& args, Index number) {
    const auto [run, column] = divide(smaller(number, args.strips - 1), args.pixels_in_line);
    const auto [image, run_in_image] = divide(run, args.runs_in_image);
    const Index line = run_in_image * config::rows;
    rows = number < args.strips ? args.lines - line : 0;
    pixel = (image * args.lines + line) * args.line_pixels + column;
    corner = {image, line * config::stride_y - args.pad_y, column * args.stride_x - args.pad_x};
  }

  Index rows;  ///< Left in the image, from the strip's first on.
  Index pixel;
  Corner corner;
};

/// Adds the products of one tap.
inline void multiply(const Arguments& args, Accumulators& accum, const Channels (&covered)[loads][2], Index group,
                     int r, Index s, Index channel) {
  constexpr int across = ceil_div(config::filters, 16);
  const int column = lane_id() / 4;
  Channels weights[across * 2] = {};
#pragma unroll
  for (int j = 0; j < config::filters / 8; ++j) {
    const Index filter = group * config::filters + column / 2 * lane_filters + j * 2 + column % 2;
    if (is_in_group(args, channel))
      weights[j] = Channels::load(Filter::address(args, {smaller(filter, args.filters - 1), r, s, channel}));
  }
#pragma unroll
  for (int k = 0; k < lane_channels / 2; k += 2) {
    Lanes<u32, 4> a[config::rows];
    Lanes<u32, 4> b[across];
#pragma unroll
    for (int i = 0; i < config::rows; ++i) {
      const auto& [upper, lower] = covered[load_for(i, r)];
      a[i] = {word_of(upper, k), word_of(lower, k), word_of(upper, k + 1), word_of(lower, k + 1)};
    }
#pragma unroll
    for (int j = 0; j < across; ++j) {
      const Channels& left = weights[j * 2];
      const Channels& right = weights[j * 2 + 1];
      b[j] = {word_of(left, k), word_of(left, k + 1), word_of(right, k), word_of(right, k + 1)};
    }
    accum.multiply_add(a, b);
  }
}

extern "C" __global__ void __launch_bounds__(config::threads, 3) grouped(const __grid_constant__ Arguments args) {
  constexpr int tiles_in_block = config::threads / warp_size / config::groups_in_block;
  const auto [tile_run, group_run] = divide(blockIdx.x, args.group_runs);
  const Index tile = tile_run * tiles_in_block + warp_id() / config::groups_in_block;
  const Index group = group_run * config::groups_in_block + warp_id() % config::groups_in_block;
  const Strip strips[2] = {{args, tile * 16 + lane_id() / 4}, {args, tile * 16 + lane_id() / 4 + 8}};
  pdl_wait();
  if (tile * 16 >= args.strips || group >= args.groups) return;

  Accumulators accum;
#pragma unroll 1
  for (Index first = 0; first < args.group_channels; first += config::channels) {
    const Index channel = first + lane_id() % 4 * lane_channels;
#pragma unroll config::unrolled_columns
    for (Index s = 0; s < args.taps_x; ++s) {
      Channels covered[loads][2];
#pragma unroll
      for (int i = 0; i < loads * 2; ++i) {
        const Corner corner = strips[i % 2].corner;
        const Point at{corner.image, corner.y + offset_of(i / 2), corner.x + s * args.dilation_x,
                       group * args.group_channels + channel};
        const bool is_inside = is_in_image(args, at[1], at[2]) && is_in_group(args, channel);
        covered[i / 2][i % 2] = is_inside ? Channels::load(Image::address(args, at)) : Channels{};
      }
#pragma unroll
      for (int r = 0; r < config::taps_y; ++r) multiply(args, accum, covered, group, r, s, channel);
    }
  }

  const Index filter = group * config::filters + lane_id() % 4 * lane_filters;
#pragma unroll
  for (int i = 0; i < config::rows * 2; ++i) {
    const Strip& strip = strips[i % 2];
    Lanes<f32, lane_filters> results;
#pragma unroll
    for (int j = 0; j < lane_filters; ++j) results[j] = accum.at(i, j);
    if (i / 2 < strip.rows && filter < args.filters)
      finish<Outputs>(args, {strip.pixel + i / 2 * args.line_pixels, filter}, args.filters - filter, results);
  }
}
