// A convolution with one filter for each channel, which sees that channel alone or a small group around it. A thread
// owns a vector of whole groups of `config::pixels` neighbouring output pixels. For each line of the window it loads
// the pixels that they cover once, and slides the taps over them.
#include "window.cuh"

using Accumulator = config::Accumulator;
using Vector = Lanes<Accumulator, Outputs::width>;

constexpr int span = (config::pixels - 1) * config::stride_x + (config::taps_x - 1) * config::dilation_x + 1;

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
    Image::Inputs covered[span];
#pragma unroll
    for (int i = 0; i < span; ++i) {
      const Index x = corner.x + i;
      covered[i] = is_in_image(args, y, x) ? Image::read(args, {corner.image, y, x, channel}, count) : Image::Inputs{};
    }
#pragma unroll
    for (int tap = 0; tap < config::taps_x * config::group; ++tap) {
      const int s = tap / config::group;
      const int member = tap % config::group;
      const Vector weights = values_of<Filter>(args, {r, s, member, channel}, count);
#pragma unroll
      for (int j = 0; j < config::pixels; ++j) {
        const Vector values = Image::value(args, {}, covered[j * config::stride_x + s * config::dilation_x], 0);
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
