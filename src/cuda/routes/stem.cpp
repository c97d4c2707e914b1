// The family of kernels/stem.cu, for images whose pixels are too short for the other tensor-core kernels' 16-byte
// copies.
#include "cuda/routes/product.hpp"
#include "cuda/routes/repacking.hpp"
#include "cuda/routes/window.hpp"
#include "problem/chain.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view stem_family = "cuda.stem";
constexpr std::string_view pooled_family = "cuda.pooled_stem";
constexpr int tile_width = 16;
constexpr int step_bytes = 32;  // Of k, in one `mma.sync`.

// Limits on a thread's registers for prefetching a patch, and on the `mma.sync` steps that are unrolled.
constexpr int64_t max_values_in_flight = 48;
constexpr int64_t max_steps = 48;

// Of the tensor cores' rate, counting the padding, on ResNet's first layer at batch 32 on an H100.
constexpr double efficiency = 0.3;

/// The warps of a block, and the lines of the tile that each owns.
constexpr auto warp_layouts = std::to_array<std::pair<int, int>>({{8, 2}, {4, 2}, {8, 1}, {4, 1}});

/// A block's tile and its shared memory: the accumulators, then the patch, then the filters.
struct Tiles {
  int warps = 0;
  int lines_per_warp = 0;
  int filters = 0;
  int element_bytes = 0;
  int64_t channels = 0;  ///< Padded, so that each window starts at a multiple of 16 bytes, or for bytes of 4.
  int64_t line_elements = 0;
  int64_t patch_height = 0;
  int64_t patch_width = 0;
  int64_t filter_elements = 0;  ///< With 16 bytes of padding against bank conflicts.

  int height() const { return warps * lines_per_warp; }
  int64_t patch_offset() const { return int64_t{height()} * tile_width * (filters + 8) * 4; }
  int64_t filters_offset() const {
    return patch_offset() + round_up(patch_height * patch_width * channels * element_bytes, full_alignment);
  }
  int64_t shared_bytes() const { return filters_offset() + filters * filter_elements * element_bytes; }
};

Tiles tiles_for(const Conv& conv, int warps, int lines_per_warp) {
  const Window& window = conv.window;
  Tiles tiles{warps, lines_per_warp, static_cast<int>(std::min<int64_t>(round_up(conv.filter.shape[0], 16), 64))};
  tiles.element_bytes = size_of(conv.image.dtype());
  tiles.channels = conv.image.shape.back() <= 4 && (window.stride[1] % 2 == 0 || tiles.element_bytes == 1) ? 4 : 8;
  tiles.line_elements = round_up(window.size[1] * tiles.channels, step_bytes / tiles.element_bytes);
  tiles.patch_height = (tiles.height() - 1) * window.stride[0] + (window.size[0] - 1) * window.dilation[0] + 1;
  tiles.patch_width = (tile_width - 1) * window.stride[1] + tiles.line_elements / tiles.channels;
  tiles.filter_elements = window.size[0] * tiles.line_elements + full_alignment / tiles.element_bytes;
  return tiles;
}

/// Pads the filters with zeros to [filters, filter_elements], as the kernel wants them in shared memory. That layout is
/// the same for all tiles.
Repacking padded_filter(const Problem& problem, const Tiles& tiles) {
  const int input = *plain_input(problem.as<Conv>()->filter);
  const Operand& filter = problem.inputs[input];
  const auto remainder = [](const Expr& x, int64_t y) { return call(Op::remainder, {x, constant_like(x, y)}); };
  const Expr in_line = remainder(Expr::index(1), tiles.line_elements);
  const Expr value = Expr::load(0, filter.dtype,
                                {Expr::index(0), Expr::index(1) / tiles.line_elements, in_line / tiles.channels,
                                 remainder(in_line, tiles.channels)});
  const Operand copy{row_major({round_up(filter.shape[0], tiles.filters), tiles.filter_elements}), filter.dtype};
  const Layout seen{filter.shape, {tiles.filter_elements, tiles.line_elements, tiles.channels, 1}};
  return {input, tiles.channels == 4 ? "cuda stem of 4 channels" : "cuda stem of 8 channels", filter, value, copy,
          seen};
}

/// How tiles cover one axis of the outputs. Without a pool, the window is a single pixel.
struct Cover {
  int64_t advance;  ///< From one tile to the next, in the convolution's pixels.
  int64_t tiles;
};

Cover cover_of(const Tiles& tiles, const Window& pool, const Dims& outputs, int axis) {
  const int64_t windows = ((axis == 0 ? tiles.height() : tile_width) - pool.size[axis]) / pool.stride[axis] + 1;
  return {windows * pool.stride[axis], ceil_div(outputs[axis + 1], windows)};
}

Window pool_of(const Problem& last) { return last.as<Pool>() != nullptr ? last.as<Pool>()->window : Window{}; }

int64_t tile_count(const Tiles& tiles, const Problem& last) {
  const auto along = [&](int axis) { return cover_of(tiles, pool_of(last), last.shape, axis).tiles; };
  return last.shape[0] * along(0) * along(1);
}

void write_stem_epilogue(KernelWriter& kernel, const Tiles& tiles, const KernelSpec& last) {
  const Dims& shape = last.problem.shape;
  const Window pool = pool_of(last.problem);
  const bool pools = last.problem.as<Pool>() != nullptr;
  kernel.flag("BATON_POOLS", pools);
  for (const int axis : {0, 1}) {
    const auto setting = [&](std::string_view name, int64_t value) {
      kernel.setting({name, axis == 0 ? "_y" : "_x"}, value);
    };
    setting("advance", cover_of(tiles, pool, shape, axis).advance);
    setting("overhang", pool.pad_before[axis]);
    setting("pool_size", pool.size[axis]);
    setting("pool_stride", pool.stride[axis]);
  }
  if (pools) {
    kernel.size("pooled_lines", shape[1]);
    kernel.size("pooled_pixels", shape[2]);
    kernel.reaches(element_count(kernel.spec().problem.shape.slice(0, 3)));
    const Output& link = kernel.spec().problem.outputs.front();
    kernel.type("Link", link.operand.dtype);
    ExprWriter writer{kernel, "Link", {link.operand.shape, {3, 1}, 2}};
    writer.packed_value("value", link);
    writer.finish();
    kernel.continue_with(last);
  }
  ExprWriter outputs{kernel, "Outputs", {shape, {3, 1}, pools ? 8 : output_space(last.problem, 8).width}};
  outputs.all_outputs();
  outputs.finish();
}

/// `last` writes the outputs: it is the pool that follows, or `spec` itself.
KernelSequence stem_kernels(KernelSpec spec, const Tiles& tiles, const KernelSpec& last) {
  KernelSequence sequence;
  const Problem& problem = spec.problem;
  const auto& conv = std::get<Conv>(problem.kind);
  const int filter = *plain_input(conv.filter);
  // A shared constant is packed already, for all routes.
  if (!problem.inputs[filter].shared_by_shapes) repack(sequence, spec, padded_filter(problem, tiles));
  const int64_t count = tile_count(tiles, last.problem);
  const int64_t groups = ceil_div(problem.shape[3], tiles.filters);
  const int64_t resident =
      std::clamp<int64_t>(spec.gpu.shared_bytes / tiles.shared_bytes(), 1, tiles.warps == 4 ? 3 : 2);
  const int64_t persistent_blocks = std::clamp<int64_t>(resident * spec.gpu.multiprocessors / groups, 1, count);

  KernelWriter kernel{spec, "stem"};
  write_warp_mma(kernel);
  kernel.type("Element", conv.image.dtype());
  kernel.type("Accumulator", result_type(problem));
  kernel.setting("resident", resident);
  kernel.setting("filter_is_constant", problem.inputs[filter].constant);
  for (const auto& [name, value] : std::to_array<std::pair<const char*, int64_t>>({
           {"warps", tiles.warps},
           {"lines_per_warp", tiles.lines_per_warp},
           {"filters", tiles.filters},
           {"channels", conv.image.shape.back()},
           {"padded_channels", tiles.channels},
           {"patch_height", tiles.patch_height},
           {"patch_width", tiles.patch_width},
           {"filter_elements", tiles.filter_elements},
           {"patch_offset", tiles.patch_offset()},
           {"filters_offset", tiles.filters_offset()},
           {"taps_y", conv.window.size[0]},
           {"taps_x", conv.window.size[1]},
           {"stride_y", conv.window.stride[0]},
           {"stride_x", conv.window.stride[1]},
           {"dilation_y", conv.window.dilation[0]},
       })) {
    kernel.setting(name, value);
  }
  kernel.pointer("filters", conv.image.dtype(), spec.places[filter]);
  kernel.size("n", problem.shape[3]);
  kernel.size("lines", problem.shape[1]);
  kernel.size("line_pixels", problem.shape[2]);
  kernel.size("tiles", count);
  kernel.size("persistent_blocks", persistent_blocks);
  kernel.divisor("tiles_down", cover_of(tiles, pool_of(last.problem), last.problem.shape, 0).tiles);
  kernel.divisor("tiles_across", cover_of(tiles, pool_of(last.problem), last.problem.shape, 1).tiles);
  kernel.divisor("filter_groups", groups);
  write_window(kernel, conv.window, conv.image.shape);
  write_source(kernel, "Image", conv.image, {1, 1, 1, 1});
  write_stem_epilogue(kernel, tiles, last);
  sequence.kernels.push_back(kernel.finish(
      {.blocks = persistent_blocks * groups, .threads = tiles.warps * 32, .shared_bytes = tiles.shared_bytes()}));
  return sequence;
}

bool fits(const Gpu& gpu, const Conv& conv, const Tiles& tiles) {
  return tiles.filter_elements * tiles.element_bytes / step_bytes <= max_steps && tiles.patch_height < 256 &&
         tiles.patch_width < 256 && tiles.shared_bytes() <= gpu.shared_bytes &&
         ceil_div(tiles.patch_height * tiles.patch_width, tiles.warps * 32) * conv.image.shape.back() <=
             max_values_in_flight;
}

bool is_16_bit_or_byte(DType dtype) { return is_16_bit(dtype) || dtype == DType::i8 || dtype == DType::u8; }

std::optional<std::string> why_not_stem(const Gpu& gpu, const Conv& conv) {
  const int64_t channels = conv.image.shape.back();
  if (size_of(conv.image.dtype()) > 2) return "needs inputs of 8 or 16 bits";
  if (auto reason = why_not_on_this_gpu(gpu, conv.image.dtype())) return reason;
  if (channels < 1 || channels > 8 || conv.groups > 1) return "needs 1 to 8 channels in all";
  if (is_image_dilated(conv) || conv.window.dilation[1] > 1) return "needs dense lines";
  if (!plain_input(conv.filter)) return "needs a plain filter";
  return std::nullopt;
}

/// `whole` is `product`, or a Chain of it and the pool `last`.
void offer_tiles(const Gpu& gpu, const Problem& whole, const Problem& product, const Problem& last,
                 Candidates& candidates) {
  const bool pools = last.as<Pool>() != nullptr;
  const std::string_view family = pools ? pooled_family : stem_family;
  const auto& conv = std::get<Conv>(product.kind);
  if (std::optional<std::string> reason = why_not_stem(gpu, conv)) return candidates.refuse(family, std::move(*reason));

  const Window pool = pool_of(last);
  // The pool's maxima are taken in packed words, and cost little beside the product's epilogue.
  const double streaming =
      candidates.predict([&] { return std::min(streaming_seconds(gpu, whole), streaming_seconds(gpu, product)); });
  const std::size_t before = candidates.all.size();
  for (const auto& [warps, lines_per_warp] : warp_layouts) {
    const Tiles tiles = tiles_for(conv, warps, lines_per_warp);
    if (!fits(gpu, conv, tiles) || pool.size[0] > tiles.height() || pool.size[1] > tile_width) continue;
    // An idle multiprocessor counts as much as a busy one.
    const int64_t places = std::max<int64_t>(tile_count(tiles, last), gpu.multiprocessors);
    const double operations = 2.0 * static_cast<double>(places) * tiles.height() * tile_width *
                              static_cast<double>(round_up(last.shape[3], 16) * tiles.filter_elements);
    const double rate = performance_of(gpu).product_rate(conv.image.dtype()) * efficiency * (lines_per_warp + 2) / 4;
    const auto write = [tiles, pools](const KernelSpec& spec) {
      return pools ? stem_kernels(leader_spec(spec), tiles, follower_spec(spec)) : stem_kernels(spec, tiles, spec);
    };
    candidates.add_both_forms({.name = formatted("{}/{}x{},w{}", family, tiles.height(), tile_width, warps),
                               .seconds = streaming + operations / rate + 0.5e-6 * lines_per_warp,
                               .tensor_cores = true,
                               .write = write});
  }
  if (candidates.all.size() == before) candidates.refuse(family, "a window or a stride is too large");
}

}  // namespace

std::optional<Repacking> stem_filter(const Gpu& gpu, const Problem& problem) {
  const auto& conv = std::get<Conv>(problem.kind);
  if (why_not_stem(gpu, conv)) return std::nullopt;
  for (const auto& [warps, lines_per_warp] : warp_layouts) {
    const Tiles tiles = tiles_for(conv, warps, lines_per_warp);
    if (fits(gpu, conv, tiles)) return padded_filter(problem, tiles);
  }
  return std::nullopt;
}

void offer_stem(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  offer_tiles(gpu, problem, problem, problem, candidates);
}

void offer_pooled_stem(const Gpu& gpu, const Problem& chain, Candidates& candidates) {
  const Problem follower = follower_of(chain);
  const auto& [image, window, pooling] = std::get<Pool>(follower.kind);
  const bool is_dense = window.dilation == Window{}.dilation && std::ranges::max(window.stride) <= tile_width;
  if (pooling != Pooling::max || !is_dense || !plain_input(image) || !is_16_bit_or_byte(image.dtype()))
    return candidates.refuse(pooled_family, "needs a maximum of 16-bit numbers or 8-bit integers, over dense windows");
  offer_tiles(gpu, chain, leader_of(chain), follower, candidates);
}

}  // namespace baton::cuda
