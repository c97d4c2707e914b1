// The geometry of a Pool's or a depthwise Conv's windows, one axis at a time.
#pragma once

#include <algorithm>
#include <numeric>

#include "core/threads/thread_pool.hpp"
#include "cpu/kernels/kernels.hpp"

namespace baton::cpu {

inline const Window& window_of(const Problem& problem) {
  return problem.as<Pool>() != nullptr ? problem.as<Pool>()->window : problem.as<Conv>()->window;
}

inline int group_size(const Problem& problem) {
  return problem.as<Conv>() != nullptr ? static_cast<int>(problem.as<Conv>()->filter.shape.back()) : 1;
}

/// The work of one output in multiply-adds. In a narrow group, each rotation of the sums costs about one more tap.
inline double window_terms(const Problem& problem, double taps) {
  return group_size(problem) == 1 ? taps : (taps + 1) * group_size(problem);
}

inline WindowOp window_op_of(const Problem& problem) {
  const auto* pool = problem.as<Pool>();
  if (pool == nullptr) return group_size(problem) == 1 ? WindowOp::depthwise : WindowOp::grouped;
  return pool->pooling == Pooling::max ? WindowOp::max : WindowOp::average;
}

/// Neighbouring windows that have the same taps on the image's pixels.
struct WindowSpan {
  int64_t windows = 1;
  Interval taps;        ///< The first tap that lies on a pixel, and how many do.
  int64_t pixel = 0;    ///< Under that tap of the first window.
  int64_t divisor = 0;  ///< This axis's factor of an average's divisor.
};

/// The windows along one axis of an image.
struct AxisWindows {
  AxisWindows(const Problem& problem, int axis) {
    const Window& window = window_of(problem);
    const auto* pool = problem.as<Pool>();
    const int64_t pixels = sources_of(problem).front()->shape[axis + 1];
    size = window.size[axis];
    stride = window.stride[axis];
    dilation = window.dilation[axis];
    pad_before = window.pad_before[axis];
    phases = pool != nullptr ? 1 : problem.as<Conv>()->image_dilation[axis];
    end = pixels == 0 ? 0 : (pixels - 1) * phases + 1;
    tap_step = phases / std::gcd(phases, dilation);
    pixel_step = tap_step * dilation / phases;
    if (pool != nullptr && pool->pooling == Pooling::average_with_padding) {
      counted_end = pad_before + end + window.pad_after[axis];
    }
  }

  /// The span that starts at window `at`. Its windows are `phases` apart, and there are at most `longest`.
  WindowSpan span_from(int64_t at, int64_t longest) const {
    const int64_t start = at * stride - pad_before;
    const int64_t room = end - 1 - (start + (size - 1) * dilation);
    const bool is_inside = start >= 0 && room >= 0;
    WindowSpan span{.taps = is_inside ? Interval{0, size} : taps_within(start, end)};
    if (is_inside && longest > 1) span.windows = std::min(longest, room / (stride * phases) + 1);
    if (!is_inside && longest > 1 && dilation > stride && phases == 1 && !counted_end && span.taps.size > 0) {
      // It ends when its last tap leaves the image, or the one before its first enters.
      int64_t slack = end - 1 - (start + (span.taps.end() - 1) * dilation);
      if (span.taps.first > 0) slack = std::min(slack, -1 - (start + (span.taps.first - 1) * dilation));
      span.windows = std::min(longest, slack / stride + 1);
    }
    span.divisor = counted_end && !is_inside ? taps_within(start + pad_before, *counted_end).size : span.taps.size;
    span.pixel = start + span.taps.first * dilation;
    if (phases > 1) {
      for (; span.taps.size > 0 && span.pixel % phases != 0; span.pixel += dilation) {
        span.taps = {span.taps.first + 1, span.taps.size - 1};
      }
      span.taps.size = ceil_div(span.taps.size, tap_step);
      span.pixel /= phases;
    }
    return span.taps.size > 0 ? span : WindowSpan{.windows = span.windows, .divisor = span.divisor};
  }

  /// How many positions so many neighbouring windows cover.
  int64_t pixels_under(int64_t windows) const { return (windows - 1) * stride + (size - 1) * dilation + 1; }

  /// The taps of a window at `start` that lie at positions from 0 up to `limit`.
  Interval taps_within(int64_t start, int64_t limit) const {
    const int64_t first = ceil_div(std::max<int64_t>(-start, 0), dilation);
    const int64_t last = std::min(size, ceil_div(std::max<int64_t>(limit - start, 0), dilation));
    return first < last ? Interval{first, last - first} : Interval{};
  }

  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t pad_before;
  int64_t phases;      ///< The image's dilation.
  int64_t end;         ///< The position after the last pixel.
  int64_t tap_step;    ///< From one tap that lies on a pixel to the next.
  int64_t pixel_step;  ///< Between the pixels under those two.

  std::optional<int64_t> counted_end;  ///< The padded image's size, if an average counts the padding.
};

/// The divisors of an average over some lines and columns of its output, as one plane.
inline void write_divisors(const AxisWindows& down, const AxisWindows& across, Interval lines, Interval columns,
                           const Planes& divisors) {
  const int64_t step = divisors.column_stride;
  const auto count = [](const WindowSpan& span) { return static_cast<float>(std::max<int64_t>(span.divisor, 1)); };
  for (int64_t done = 0; done < columns.size;) {
    const WindowSpan span = across.span_from(columns.first + done, columns.size - done);
    for (const int64_t end = done + span.windows; done < end; ++done) divisors.data[done * step] = count(span);
  }
  // The first line holds the columns' own counts until last.
  for (int64_t line = lines.size - 1; line >= 0; --line) {
    const float rows = count(down.span_from(lines.first + line, 1));
    for (int64_t place = 0; place < columns.size * step; place += step)
      divisors.data[line * divisors.row_stride + place] = rows * divisors.data[place];
  }
}

}  // namespace baton::cpu
