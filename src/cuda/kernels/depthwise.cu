// A convolution with one filter for each channel, which sees that channel alone or a small group around it. A thread
// owns a vector of whole groups of `config::pixels` neighbouring output pixels. For each line of the window it loads
// the pixels that they cover once, and slides the taps over them.
#include "window.cuh"

using Accumulator = config::Accumulator;
using Vector = Lanes<Accumulator, Outputs::width>;

constexpr int span = (config::pixels - 1) * config::stride_x + (config::taps_x - 1) * config::dilation_x + 1;
// Under a wide dilation the pixels' windows share nothing, so each tap of each pixel has a load of its own.
constexpr bool shares_loads = span <= config::pixels * config::taps_x;
constexpr int loads = shares_loads ? span : config::pixels * config::taps_x;

constexpr int offset_of(int pixel, int tap) { return pixel * config::stride_x + tap * config::dilation_x; }
constexpr int load_for(int pixel, int tap) {
  return shares_loads ? offset_of(pixel, tap) : pixel * config::taps_x + tap;
}
constexpr int offset_of(int load) {
  return shares_loads ? load : offset_of(load / config::taps_x, load % config::taps_x);
}

// With a low occupancy in the launch bounds, ptxas spends registers on issuing all the loads before it uses any.
extern "C" __global__ void __launch_bounds__(config::threads, 3) depthwise(const __grid_constant__ Arguments args) {
  const auto [run, vector] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, args.vectors_in_pixel);
  const auto [line, run_in_line] = divide(run, args.runs_in_line);
  const Index channel = vector * Outputs::width;
  const Index count = args.channels - channel;
  const Index q = run_in_line * config::pixels;
  const Index pixel = line * args.line_pixels + q;
  const Corner corner = corner_of(args, pixel);
  pdl_wait();
  if (line >= args.lines) return;

  Outputs::Inputs addends[config::pixels];
#pragma unroll
  for (int j = 0; j < config::pixels; ++j) {
    if (j == 0 || (q + j < args.line_pixels && !Outputs::reads_by_column))
      addends[j] = Outputs::read(args, {pixel + j, channel}, count);
  }
  Vector accum[config::pixels] = {};
#pragma unroll config::unrolled_lines
  for (Index r = 0; r < args.taps_y; ++r) {
    const Index y = corner.y + r * args.dilation_y;
    Image::Inputs covered[loads];
#pragma unroll
    for (int i = 0; i < loads; ++i) {
      const Index x = corner.x + offset_of(i);
      covered[i] = is_in_image(args, y, x) ? Image::read(args, {corner.image, y, x, channel}, count) : Image::Inputs{};
    }
#pragma unroll
    for (int tap = 0; tap < config::taps_x * config::group; ++tap) {
      const int s = tap / config::group;
      const int member = tap % config::group;
      const Vector weights = values_of<Filter>(args, {r, s, member, channel}, count);
#pragma unroll
      for (int j = 0; j < config::pixels; ++j) {
        const Vector values = Image::value(args, {}, covered[load_for(j, s)], 0);
#pragma unroll
        for (int lane = 0; lane < Outputs::width; ++lane) {
          const Accumulator value = values[lane - lane % config::group + member];
          accum[j][lane] = math::multiply_add(value, weights[lane], accum[j][lane]);
        }
      }
    }
  }
#pragma unroll
  for (int j = 0; j < config::pixels; ++j) {
    if (q + j >= args.line_pixels) continue;
    const Point at{pixel + j, channel};
    Outputs::write(args, at, count, Outputs::evaluate(args, at, addends[Outputs::reads_by_column ? 0 : j], accum[j]));
  }
}
