// RoiAlign in max mode with a `sampling_ratio` of 0. A bin takes about one sample for each of its pixels, so their
// count depends on the data, and unlike a mean, their maximum is no matrix product.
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
};

/// The pixels that the samples of one bin blend along one axis.
struct BinTaps {
  std::vector<std::pair<int64_t, float>> weighted_pixels;
  bool leaves_image = false;  ///< Some sample lies outside, or there is none. That counts as 0.
};

/// `from` and `to` are the region's edges, before they are scaled.
BinTaps taps_of(const RegionSettings& settings, float from, float to, int64_t bin, int64_t bins, int64_t pixels) {
  const float length = (to * settings.scale) - (from * settings.scale);
  const float bin_length = (settings.has_offset ? length : std::max(length, 1.0F)) / static_cast<float>(bins);
  const float origin =
      (from * settings.scale) - (settings.has_offset ? 0.5F : 0) + (static_cast<float>(bin) * bin_length);
  const float count = std::ceil(bin_length);
  const auto extent = static_cast<float>(pixels);
  // Several samples are over half a pixel apart, so however large the region is, only these can lie in the image.
  const float first = std::max(std::floor(((-1 - origin) * count / bin_length) - 1), 0.0F);
  BinTaps taps;
  for (int64_t i = 0; pixels > 0 && i < (2 * pixels) + 8 && first + static_cast<float>(i) < count; ++i) {
    const float position = origin + ((first + static_cast<float>(i) + 0.5F) * bin_length / count);
    if (!(position >= -1 && position <= extent)) continue;
    const float clamped = std::clamp(position, 0.0F, extent - 1);
    const int64_t below = std::min(static_cast<int64_t>(clamped), pixels - 1);
    const float share = clamped - std::floor(clamped);
    taps.weighted_pixels.insert(taps.weighted_pixels.end(),
                                {{below, 1 - share}, {std::min(below + 1, pixels - 1), share}});
  }
  taps.leaves_image = taps.weighted_pixels.empty() || static_cast<float>(taps.weighted_pixels.size()) < 2 * count;
  return taps;
}

/// ONNX takes the greatest weighted pixel, and not the greatest sample.
double greatest_term(const double* plane, int64_t width, const BinTaps& rows, const BinTaps& columns) {
  double greatest = rows.leaves_image || columns.leaves_image ? 0 : -std::numeric_limits<double>::infinity();
  for (const auto& [row, row_weight] : rows.weighted_pixels) {
    for (const auto& [column, column_weight] : columns.weighted_pixels) {
      const double term = row_weight * column_weight * plane[(row * width) + column];
      if (term > greatest || std::isnan(term)) greatest = term;
    }
  }
  return greatest;
}

Data region_maxima(HostCall& call, const RegionSettings& settings) {
  const DType dtype = call.tensor(0).dtype();
  require_floating("roi_align", dtype);
  const Tensor images = call.frame.on_host(call.tensor(0)).to(DType::f64);
  const std::vector<float> corners = call.frame.on_host(call.tensor(1)).to_vector<float>();
  const std::vector<int64_t> numbers = call.frame.on_host(call.tensor(2)).to_vector<int64_t>();
  const Dims& shape = images.shape();
  const int64_t regions = std::ssize(numbers);
  if (images.rank() != 4 || call.tensor(1).shape() != Dims{regions, 4})
    fail("it can't pool regions {} of {}", call.tensor(1).shape(), shape);
  const Tensor result = call.frame.host_tensor({regions, shape[1], settings.height, settings.width}, DType::f64);
  const int64_t bins = result.size() == 0 ? 0 : settings.height * settings.width;
  for (int64_t region = 0; region < regions; ++region) {
    if (numbers[region] < 0 || numbers[region] >= shape[0])
      fail("index {} is out of range for an axis of size {}", numbers[region], shape[0]);
    const float* const box = &corners[4 * region];
    for (int64_t bin = 0; bin < bins; ++bin) {
      call.frame.poll();
      const BinTaps rows = taps_of(settings, box[1], box[3], bin / settings.width, settings.height, shape[2]);
      const BinTaps columns = taps_of(settings, box[0], box[2], bin % settings.width, settings.width, shape[3]);
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const double* const plane =
            images.data<const double>() + (((numbers[region] * shape[1]) + channel) * shape[2] * shape[3]);
        result.data<double>()[(((region * shape[1]) + channel) * bins) + bin] =
            greatest_term(plane, shape[3], rows, columns);
      }
    }
  }
  return {result.to(dtype)};
}

}  // namespace

bool takes_adaptive_maxima(const Node& node) {
  if (node.op_type != "RoiAlign") return false;
  Builder unused;
  const Call call{unused, node, 0, {}};
  return call.text("mode", "avg") == "max" && call.integer("sampling_ratio", 0) < 1;
}

HostFunction prepare_region_maxima(const Call& call) {
  const RegionSettings settings{
      .height = call.integer("output_height", 1),
      .width = call.integer("output_width", 1),
      .scale = static_cast<float>(call.real("spatial_scale", 1)),
      .has_offset = call.opset() >= 16 && call.text("coordinate_transformation_mode", "half_pixel") == "half_pixel"};
  if (settings.height < 1 || settings.width < 1) fail("it can't pool to {} by {}", settings.height, settings.width);
  return [settings](HostCall& host) { return region_maxima(host, settings); };
}

}  // namespace baton::onnx
