// A convolution with narrow groups, such as a depthwise one, from a planar image into a planar result. A thread owns
// `config::rows` by `config::pixels` outputs of one filter. It loads each line that their windows cover once, in
// aligned vectors, and slides the taps over it. A small window's lines are unrolled, so that the rows share them.
//
// The trap is the padding, which leaves a window's first pixel unaligned. So a thread's vectors start `config::lead_x`
// pixels before it, and each lies wholly inside the image or wholly outside.
//
// In a transposed convolution the image's pixels stand `config::spacing_x` apart, and the leads count in that wider
// grid. A thread owns whole periods of it, so the compiler knows which taps meet a pixel, and drops the others.
#include "window.cuh"

using Accumulator = config::Accumulator;
using Pixels = Pack<config::Element, config::load_width>;
using Vector = Lanes<Accumulator, Outputs::width>;

constexpr int offset_of(int pixel, int tap) {
  return config::lead_x + pixel * config::stride_x + tap * config::dilation_x;
}
constexpr int line_of(int row, int tap) { return config::lead_y + row * config::stride_y + tap * config::dilation_y; }

constexpr bool is_transposed = config::spacing_y * config::spacing_x > 1;

// Under a stride or a dilation, the compiler drops the vectors that no tap reads.
constexpr int loads = offset_of(config::pixels - 1, config::taps_x - 1) / config::spacing_x / config::load_width + 1;
constexpr int lines = line_of(config::rows - 1, config::unrolled_lines - 1) / config::spacing_y + 1;
constexpr int stores = config::pixels / Outputs::width;

/// Adds the products of one channel with `config::unrolled_lines` of the filter's lines. `pixel` is the first one that
/// is loaded, and `weight` the first tap.
inline void add_products(const Arguments& args, Vector (&accum)[config::rows][stores], Point pixel, Point weight) {
  Pixels covered[lines][loads];
  const config::Element* const first = Image::address(args, pixel);
#pragma unroll
  for (int line = 0; line < lines; ++line) {
#pragma unroll
    for (int x = 0; x < loads * config::load_width; x += config::load_width) {
      const bool is_inside = is_in_image(args, pixel[2] + line, pixel[3] + x);
      covered[line][x / config::load_width] = is_inside ? Pixels::load(first + line * args.line_stride + x) : Pixels{};
    }
  }
#pragma unroll
  for (int r = 0; r < config::unrolled_lines; ++r) {
#pragma unroll
    for (int s = 0; s < config::taps_x; ++s) {
      const Accumulator factor = values_of<Filter>(args, {weight[0], weight[1] + r, s, weight[3]})[0];
#pragma unroll
      for (int i = 0; i < config::rows * config::pixels; ++i) {
        const int row = i / config::pixels;
        const int column = i % config::pixels;
        if (line_of(row, r) % config::spacing_y != 0 || offset_of(column, s) % config::spacing_x != 0) continue;
        const int line = line_of(row, r) / config::spacing_y;
        const int x = offset_of(column, s) / config::spacing_x;
        const Accumulator value = covered[line][x / config::load_width][x % config::load_width];
        Accumulator& sum = accum[row][column / Outputs::width][column % Outputs::width];
        // A transposed convolution has no padding, whose zeros an infinite weight would turn into NaN.
        if (!is_transposed || is_in_image(args, pixel[2] + line, pixel[3] + x - x % config::load_width))
          sum = math::multiply_add(value, factor, sum);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(config::threads, 3) planes(const __grid_constant__ Arguments args) {
  const auto [band, run] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, args.runs_in_line);
  const auto [plane, band_in_plane] = divide(band, args.bands_in_plane);
  const auto [image, filter] = divide(plane, args.filters);
  const Index group = divide(filter, args.filters_in_group).quotient;
  const Index p = band_in_plane * config::rows;
  const Index q = run * config::pixels;
  const Index y = (p * config::stride_y - args.pad_y - config::lead_y) / config::spacing_y;
  const Index x = (q * config::stride_x - args.pad_x - config::lead_x) / config::spacing_x;
  pdl_wait();
  if (plane >= args.planes) return;

  Vector accum[config::rows][stores] = {};
#pragma unroll 1
  for (Index member = 0; member < args.group_channels; ++member) {
#pragma unroll 1
    for (Index r = 0; r < args.taps_y; r += config::unrolled_lines) {
      const Point pixel{image, group * args.group_channels + member, y + r * config::dilation_y, x};
      add_products(args, accum, pixel, {filter, r, 0, member});
    }
  }
#pragma unroll
  for (int i = 0; i < config::rows * stores; ++i) {
    const Point at{image, filter, p + i / stores, q + i % stores * Outputs::width};
    if (at[2] < args.lines && at[3] < args.line_pixels)
      finish<Outputs>(args, at, args.line_pixels - at[3], accum[i / stores][i % stores]);
  }
}
