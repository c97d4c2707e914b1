// RoiAlign with a `sampling_ratio` of 0. A bin takes about one sample for each of its pixels, so their count depends on
// the data. Their maximum always runs here. Their mean does on the CPU, where these loops are far cheaper than the
// products over the whole image that operators/regions.cpp gives a GPU.
#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "onnx/host/host_operators.hpp"

namespace baton::onnx {
namespace {

struct RegionSettings {
  int64_t height;
  int64_t width;
  float scale;
  bool has_offset;
  bool is_max;
};

/// The pixels that the samples of one bin blend along one axis.
template <class T>
struct BinTaps {
  std::vector<std::pair<int64_t, T>> weighted_pixels;
  bool leaves_image = false;  ///< Some sample lies outside, or there is none. That counts as 0.
  T samples = 0;
};

/// `from` and `to` are the region's edges, before they are scaled.
template <class T>
BinTaps<T> taps_of(const RegionSettings& settings, T from, T to, int64_t bin, int64_t bins, int64_t pixels) {
  const T length = (to * settings.scale) - (from * settings.scale);
  const T bin_length = (settings.has_offset ? length : std::max<T>(length, 1)) / static_cast<T>(bins);
  const T origin = (from * settings.scale) - (settings.has_offset ? 0.5F : 0) + (static_cast<T>(bin) * bin_length);
  const T count = std::ceil(bin_length);
  const auto extent = static_cast<T>(pixels);
  // Several samples are over half a pixel apart, so however large the region is, only these can lie in the image.
  const T first = std::max<T>(std::floor(((-1 - origin) * count / bin_length) - 1), 0);
  BinTaps<T> taps{.samples = count};
  for (int64_t i = 0; pixels > 0 && i < (2 * pixels) + 8 && first + static_cast<T>(i) < count; ++i) {
    const T position = origin + ((first + static_cast<T>(i) + 0.5F) * bin_length / count);
    if (!(position >= -1 && position <= extent)) continue;
    const T clamped = std::clamp<T>(position, 0, extent - 1);
    const int64_t below = std::min(static_cast<int64_t>(clamped), pixels - 1);
    const T share = clamped - std::floor(clamped);
    taps.weighted_pixels.insert(taps.weighted_pixels.end(),
                                {{below, 1 - share}, {std::min(below + 1, pixels - 1), share}});
  }
  taps.leaves_image = taps.weighted_pixels.empty() || static_cast<T>(taps.weighted_pixels.size()) < 2 * count;
  return taps;
}

/// A mean weighs each pixel once. One without weight is left out, so that it may be infinite.
template <class T>
void merge_for_mean(BinTaps<T>& taps) {
  std::ranges::sort(taps.weighted_pixels);
  std::vector<std::pair<int64_t, T>> merged;
  for (const auto& [pixel, weight] : taps.weighted_pixels) {
    if (weight == 0) continue;
    if (merged.empty() || merged.back().first != pixel) merged.emplace_back(pixel, 0);
    merged.back().second += weight / taps.samples;
  }
  taps.weighted_pixels = std::move(merged);
}

/// ONNX takes the greatest weighted pixel, and not the greatest sample.
template <class T>
T greatest_term(const T* plane, int64_t width, const BinTaps<T>& rows, const BinTaps<T>& columns) {
  T greatest = rows.leaves_image || columns.leaves_image ? 0 : -std::numeric_limits<T>::infinity();
  for (const auto& [row, row_weight] : rows.weighted_pixels) {
    for (const auto& [column, column_weight] : columns.weighted_pixels) {
      const T term = row_weight * column_weight * plane[(row * width) + column];
      if (term > greatest || std::isnan(term)) greatest = term;
    }
  }
  return greatest;
}

/// The means of one bin in `count` planes that lie `area` apart. Those share the loops, which are short and of uneven
/// length.
template <int count, class T>
void store_means(const T* planes, int64_t area, int64_t width, const BinTaps<T>& rows, const BinTaps<T>& columns,
                 T* out, int64_t out_stride) {
  std::array<T, count> sums{};
  for (const auto& [row, row_weight] : rows.weighted_pixels) {
    for (const auto& [column, column_weight] : columns.weighted_pixels) {
      const T weight = row_weight * column_weight;
#pragma GCC unroll 8
      for (int plane = 0; plane < count; ++plane)
        sums[plane] += weight * planes[(plane * area) + (row * width) + column];
    }
  }
  for (int plane = 0; plane < count; ++plane) out[plane * out_stride] = sums[plane];
}

/// `image` is [channels, height, width] of `shape`, and `out` has the bins of each channel.
template <class T>
void pool_region(const RegionSettings& settings, const T* box, const T* image, const Dims& shape, T* out) {
  const auto bins_along = [&](int coordinate, int64_t count, int64_t pixels) {
    std::vector<BinTaps<T>> bins;
    for (int64_t bin = 0; bin < count; ++bin) {
      bins.push_back(taps_of(settings, box[coordinate], box[coordinate + 2], bin, count, pixels));
      if (!settings.is_max) merge_for_mean(bins.back());
    }
    return bins;
  };
  const std::vector<BinTaps<T>> down = bins_along(1, settings.height, shape[2]);
  const std::vector<BinTaps<T>> across = bins_along(0, settings.width, shape[3]);
  constexpr int together = 8;
  const int64_t area = shape[2] * shape[3];
  const int64_t bins = settings.height * settings.width;
  for (int64_t channel = 0, count = 0; channel < shape[1]; channel += count) {
    count = !settings.is_max && channel + together <= shape[1] ? together : 1;
    const T* const planes = image + (channel * area);
    T* place = out + (channel * bins);
    for (const BinTaps<T>& rows : down) {
      for (const BinTaps<T>& columns : across) {
        if (settings.is_max) {
          *place = greatest_term(planes, shape[3], rows, columns);
        } else {
          (count == 1 ? store_means<1, T> : store_means<together, T>)(planes, area, shape[3], rows, columns, place,
                                                                      bins);
        }
        ++place;
      }
    }
  }
}

template <class T>
Tensor pool_regions(HostCall& call, const RegionSettings& settings) {
  const Tensor images = call.frame.on_host(call.tensor(0)).to(dtype_of<T>());
  const std::vector<T> corners = call.frame.on_host(call.tensor(1)).to_vector<T>();
  const std::vector<int64_t> numbers = call.frame.on_host(call.tensor(2)).to_vector<int64_t>();
  const Dims& shape = images.shape();
  const int64_t regions = std::ssize(numbers);
  if (images.rank() != 4 || call.tensor(1).shape() != Dims{regions, 4})
    fail("it can't pool regions {} of {}", call.tensor(1).shape(), shape);
  for (const int64_t number : numbers) {
    if (number < 0 || number >= shape[0]) fail("index {} is out of range for an axis of size {}", number, shape[0]);
  }
  Tensor result = call.frame.host_tensor({regions, shape[1], settings.height, settings.width}, dtype_of<T>());
  if (result.size() == 0) return result;
  const T* const pixels = images.data<const T>();
  T* const out = result.data<T>();
  constexpr int64_t regions_between_polls = 32;
  for (int64_t first = 0; first < regions; first += regions_between_polls) {
    call.frame.poll();
    call.frame.parallel_for(std::min(regions_between_polls, regions - first), [&](int64_t place) {
      const int64_t region = first + place;
      pool_region(settings, &corners[4 * region], pixels + (numbers[region] * element_count(shape.slice(1, 4))), shape,
                  out + (region * (result.size() / regions)));
    });
  }
  return result;
}

}  // namespace

bool pools_regions_on_host(const Node& node, bool is_for_cpu) {
  if (node.op_type != "RoiAlign") return false;
  Builder unused;
  const Call call{unused, node, 0, {}};
  return (is_for_cpu || call.text("mode", "avg") == "max") && call.integer("sampling_ratio", 0) < 1;
}

HostFunction prepare_adaptive_regions(const Call& call) {
  const RegionSettings settings{
      .height = call.integer("output_height", 1),
      .width = call.integer("output_width", 1),
      .scale = static_cast<float>(call.real("spatial_scale", 1)),
      .has_offset = call.opset() >= 16 && call.text("coordinate_transformation_mode", "half_pixel") == "half_pixel",
      .is_max = call.text("mode", "avg") == "max"};
  if (settings.height < 1 || settings.width < 1) fail("it can't pool to {} by {}", settings.height, settings.width);
  return [settings](HostCall& host) -> Data {
    const DType dtype = host.tensor(0).dtype();
    require_floating("roi_align", dtype);
    const Tensor result =
        dtype == DType::f64 ? pool_regions<double>(host, settings) : pool_regions<float>(host, settings);
    return {result.to(dtype)};
  };
}

}  // namespace baton::onnx
