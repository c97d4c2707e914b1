#include "routing/composite/patches.hpp"

#include <algorithm>
#include <cstdlib>

#include "problem/lower/lowered.hpp"
#include "problem/slots.hpp"

namespace baton {

std::optional<std::array<Patches, 2>> patches_of(const Problem& problem) {
  constexpr int64_t most_channels = 16;
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr) return std::nullopt;
  const Window& window = conv->window;
  const int64_t channels = conv->image.shape.back();
  const auto tiles_the_axis = [&](int axis) {
    return window.stride[axis] == window.size[axis] && window.dilation[axis] == 1 && conv->image_dilation[axis] == 1 &&
           window.pad_before[axis] == 0 && window.pad_after[axis] == 0;
  };
  const auto only_reads = [](const Source* source) {
    return contains(source->value, Op::read) && is_pointwise(source->value);
  };
  if (conv->groups > 1 || channels == 0 || channels > most_channels || window.size == Window{}.size ||
      !tiles_the_axis(0) || !tiles_the_axis(1) || !std::ranges::all_of(sources_of(problem), only_reads)) {
    return std::nullopt;
  }

  // A patch keeps the order that the image has in memory. A filter that shapes share keeps its own order instead,
  // since the image's strides can change with its size.
  const auto input_of = [&](const Source& source) -> const Operand& {
    return problem.inputs[inputs_used_by({&source.value, 1}).front()];
  };
  const Dims& strides = input_of(input_of(conv->filter).shared_by_shapes ? conv->filter : conv->image).strides;
  const bool is_planar = std::abs(strides[3]) > std::abs(strides[2]);
  const Dims order = is_planar ? Dims{0, 1, 2, 5, 3, 4} : identity_axes(6);
  const auto cut = [&](const Source& source, int64_t down, int64_t across) {
    const auto [height, width] = window.size;
    const Dims shape{source.shape[0], down, across, height, width, channels};
    Patches patches{problem.inputs,
                    {row_major(permuted(shape, order)), source.dtype()},
                    {source.shape[0], down, across, height * width * channels}};
    for (const int slot : inputs_used_by({&source.value, 1})) {
      const Dims& old = problem.inputs[slot].strides;
      const Layout view{shape, {old[0], old[1] * height, old[2] * width, old[1], old[2], old[3]}};
      patches.inputs[slot] = viewed(problem.inputs[slot], permuted(view, order));
    }
    return patches;
  };
  return std::array{cut(conv->image, problem.shape[1], problem.shape[2]), cut(conv->filter, 1, 1)};
}

}  // namespace baton
