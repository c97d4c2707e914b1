// Pooling. A thread owns a vector of channels of one output pixel. Overlapping windows share their loads through L1.
#include "window.cuh"

using Accumulator = Compute<config::Element>;

/// How many of a window's `taps` positions lie before `end`.
inline Index taps_before(Index end, Index first, Index taps, Index dilation) {
  return smaller(taps, ceil_div(end - first, dilation));
}

/// The output pixel and the vector of channels that a thread owns. Neighbouring threads follow the image's memory
/// order.
inline Division place_of(const Arguments& args, Index thread) {
  if constexpr (!config::is_planar) return divide(thread, args.vectors_in_pixel);
  const auto [plane, pixel] = divide(thread, args.pixels_in_plane);
  const auto [image, vector] = divide(plane, args.vectors_in_pixel);
  return {image * args.plane_pixels + pixel, vector};
}

extern "C" __global__ void __launch_bounds__(config::threads) pool(const __grid_constant__ Arguments args) {
  const auto [pixel, vector] = place_of(args, Index(blockIdx.x) * config::threads + threadIdx.x);
  const Index channel = vector * Outputs::width;
  const Index count = args.channels - channel;
  const Corner corner = corner_of(args, pixel);
  pdl_wait();
  if (pixel >= args.pixels) return;

  Lanes<Accumulator, Outputs::width> results;
  for (Accumulator& result : results.values) result = config::is_max ? math::lowest<config::Element>() : Accumulator(0);
  Lanes<Accumulator, Outputs::width> rows{};  // Summing row by row keeps a large window accurate.
  Index covered = 0;
#pragma unroll config::unrolled_y
  for (Index r = 0; r < args.taps_y; ++r) {
#pragma unroll config::unrolled_x
    for (Index s = 0; s < args.taps_x; ++s) {
      // A tap outside the image reads the first pixel and is ignored, so that there is no branch between the loads.
      const Index y = corner.y + r * args.dilation_y;
      const Index x = corner.x + s * args.dilation_x;
      const bool is_inside = is_in_image(args, y, x);
      const auto values = values_of<Image>(args, {corner.image, is_inside ? y : 0, is_inside ? x : 0, channel}, count);
      covered += is_inside;
#pragma unroll
      for (int lane = 0; lane < Outputs::width; ++lane) {
        const Accumulator next =
            config::is_max ? math::maximum(results[lane], values[lane]) : math::add(results[lane], values[lane]);
        results[lane] = is_inside ? next : results[lane];
      }
    }
#pragma unroll
    for (int lane = 0; lane < Outputs::width && !config::is_max; ++lane) {
      rows[lane] = math::add(rows[lane], results[lane]);
      results[lane] = Accumulator(0);
    }
  }
  if constexpr (config::counts_padding) {
    covered = taps_before(args.padded_end_y, corner.y, args.taps_y, args.dilation_y) *
              taps_before(args.padded_end_x, corner.x, args.taps_x, args.dilation_x);
  }
  if constexpr (!config::is_max) {
    results = rows;
    for (Accumulator& result : results.values) result = math::divide(result, Accumulator(covered > 0 ? covered : 1));
  }
  finish<Outputs>(args, {pixel, channel}, count, results);
}
