#include "core/text.hpp"
#include "metal/routes/own.hpp"

namespace baton::metal {
namespace {

constexpr int pool_group_size = 256;

std::string_view empty_window(const Pool& pool) {
  const DType dtype = pool.image.dtype();
  if (pool.pooling != Pooling::max || dtype == DType::u8) return "0";
  return dtype == DType::i8 ? "-128" : "lowest(Value(0))";
}

Shader write_pool(const Problem& problem, Extents extents) {
  const auto& pool = std::get<Pool>(problem.kind);
  const int64_t elements = element_count(problem.shape);
  ShaderWriter writer{problem, extents, pool_group_size};
  writer.setting("takes_max", pool.pooling == Pooling::max);
  writer.setting("counts_padding", pool.pooling == Pooling::average_with_padding);
  writer.size("elements", elements);
  writer.size("channels", problem.shape.back());
  write_window(writer, pool.window, pool.image.shape, problem.shape);
  writer.append(formatted("inline Value empty_window() {{ return {}; }}\n", empty_window(pool)));
  writer.source("image", pool.image, {{"n"}, {"y"}, {"x"}, {"channel"}});
  writer.store("store", problem.shape, {{"pixel", 3}, {"channel"}});
  return writer.finish("pool", {{ceil_div(elements, pool_group_size)}});
}

}  // namespace

void write_window(ShaderWriter& writer, const Window& window, const Dims& image, const Dims& output) {
  const auto both = [&](std::string_view down, std::string_view across, const auto& of_axis) {
    writer.size(down, of_axis(0));
    writer.size(across, of_axis(1));
  };
  both("height", "width", [&](int axis) { return image[axis + 1]; });
  both("output_height", "output_width", [&](int axis) { return output[axis + 1]; });
  both("window_height", "window_width", [&](int axis) { return window.size[axis]; });
  both("stride_y", "stride_x", [&](int axis) { return window.stride[axis]; });
  both("dilation_y", "dilation_x", [&](int axis) { return window.dilation[axis]; });
  both("pad_top", "pad_left", [&](int axis) { return window.pad_before[axis]; });
  both("padded_bottom", "padded_right", [&](int axis) { return image[axis + 1] + window.pad_after[axis]; });
  // No shader reads these, but they bound its positions, and so the width of its indices.
  both("reach_y", "reach_x",
       [&](int axis) { return output[axis + 1] * window.stride[axis] + window.size[axis] * window.dilation[axis]; });
  writer.include("window");
}

Variant pool_variant(const Gpu& gpu, const Problem& problem) {
  return {"metal.pool", streaming_seconds(gpu, problem, element_count(problem.shape)), write_pool};
}

}  // namespace baton::metal
