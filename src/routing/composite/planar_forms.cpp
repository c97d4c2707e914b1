#include "routing/composite/planar_forms.hpp"

#include <algorithm>

#include "problem/planar.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// Wider groups fill the tensor cores' tiles well enough.
constexpr int64_t most_planar_channels = 31;
/// A filter of a waveform or of a colour image is as narrow as such a group.
constexpr int64_t most_ungrouped_planes = 4;

/// Turns [n, h, w, c] into [n, pixels, c], and returns whether one stride steps through the pixels.
bool merge_pixels(Operand& operand) {
  const bool is_column = operand.shape[2] == 1;
  if (!is_column && operand.shape[1] > 1 && operand.strides[1] != operand.strides[2] * operand.shape[2]) return false;
  operand.shape[1] *= operand.shape[2];
  operand.shape.erase(2);
  operand.strides.erase(is_column ? 2 : 1);
  return true;
}

}  // namespace

std::optional<Problem> as_planar_matmul(const Problem& problem) {
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr || !conv->window.is_one_to_one() || conv->groups > 1 ||
      conv->image_dilation != Conv{}.image_dilation ||
      !(is_16_bit(conv->image.dtype()) || conv->image.dtype() == DType::f32) ||
      !std::ranges::all_of(problem.outputs, is_pointwise, &Output::value)) {
    return std::nullopt;
  }
  const std::optional<int> image = plain_input(conv->image);
  const std::optional<int> filter = plain_input(conv->filter);
  if (!image || !filter || *image == *filter || problem.inputs[*filter].shared_by_shapes) return std::nullopt;

  Problem product = problem;
  std::vector<Operand*> by_pixel{&product.inputs[*image]};
  for (const int slot : inputs_used_by(output_values(problem))) by_pixel.push_back(&product.inputs[slot]);
  for (Output& output : product.outputs) by_pixel.push_back(&output.operand);
  const bool merges = std::ranges::all_of(by_pixel, [](Operand* operand) { return merge_pixels(*operand); });
  Operand& pixels = product.inputs[*image];
  const auto has_planes = [](const Operand& operand) { return operand.strides[1] == 1 && operand.strides[2] > 1; };
  if (!merges || !(has_planes(pixels) || has_planes(product.outputs.front().operand))) return std::nullopt;

  Operand& weights = product.inputs[*filter];
  weights = with_axes(weights, {-1, 3, 0});
  weights.shape[0] = pixels.shape[0];
  // The result's contiguous axis becomes the Matmul's columns.
  const bool is_planar = product.outputs.front().operand.strides[1] == 1;
  if (is_planar) {
    by_pixel.push_back(&weights);
    for (Operand* operand : by_pixel) *operand = with_axes(*operand, {0, 2, 1});
  }
  const Source from_pixels{conv->image.value, pixels.shape};
  const Source from_weights{conv->filter.value, weights.shape};
  product.kind = is_planar ? Matmul{from_weights, from_pixels} : Matmul{from_pixels, from_weights};
  product.shape = product.outputs.front().operand.shape;
  return product;
}

bool suits_planes(const Problem& problem) {
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr || !plain_input(conv->image) || !is_floating(conv->image.dtype()) || problem.shape[2] == 1) {
    return false;
  }
  const int64_t channels = conv->filter.shape.back();
  const bool is_transposed = conv->image_dilation != Conv{}.image_dilation;
  // Other forms of such a Conv rewrite its filter, and a shared one must have a single format.
  if ((conv->groups == 1 || is_transposed) && std::ranges::any_of(problem.inputs, &Operand::shared_by_shapes))
    return false;
  if (conv->groups == 1) return channels > 0 && std::max(channels, problem.shape.back()) <= most_ungrouped_planes;
  const int64_t vector = full_alignment / size_of(conv->image.dtype());
  if (channels % vector == 0 || channels > most_planar_channels) return false;
  const bool fills_vectors =
      is_transposed ? channels == 1 : vector % channels == 0 && problem.shape.back() == conv->image.shape.back();
  return !fills_vectors || (is_planar_image(problem.inputs[conv->image.value.slot()]) &&
                            is_planar_image(problem.outputs.front().operand));
}

void stage_planes(Splitter& splitter) {
  Subproblem& core = splitter.subproblem();
  const auto planar = [](const Dims& shape, DType dtype) {
    return Operand{dense_in_order(shape, {0, 3, 1, 2}), dtype};
  };
  if (Source& filter = std::get<Conv>(core.problem.kind).filter; !plain_input(filter)) {
    const Operand staged{row_major(filter.shape), filter.dtype()};
    filter.value = splitter.stage(filter.value, core.problem.inputs, staged, staged);
    core.compact();
  }
  Source& image = std::get<Conv>(core.problem.kind).image;
  if (!is_planar_image(core.problem.inputs[image.value.slot()])) {
    const Operand staged = planar(image.shape, image.dtype());
    image.value = splitter.stage(image.value, core.problem.inputs, staged, staged);
    core.compact();
  }
  const Output& output = core.problem.outputs.front();
  if (core.problem.outputs.size() == 1 && output.overwrites < 0 && !is_planar_image(output.operand))
    splitter.stage_output(planar(output.operand.shape, output.operand.dtype));
}

}  // namespace baton
