#include "cuda/routes/wgmma.hpp"

#include <bit>

#include "cuda/routes/quantising.hpp"
#include "problem/primitives.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace wgmma {
namespace {

constexpr std::string_view family = "cuda.wgmma";
constexpr int max_batch_axes = 2;
constexpr int64_t max_extent = int64_t{1} << 29;
constexpr int64_t max_stride = int64_t{1} << 36;

// With more rows than this, a product is not bound by reading its weights.
constexpr int64_t most_streaming_rows = 128;

// From so many columns on, tiles of 128 columns fill the GPU with a few hundred rows.
constexpr int64_t wide_columns = 1024;

// An epilogue that is longer than this for a tile becomes a loop.
constexpr double max_unrolled_instructions = 1500;
// A loop leaves a tile of bytes too few registers: behind GELU it takes 6% longer on an H200.
constexpr double max_unrolled_for_bytes = 4500;

/// `operand` as [columns, rows, inner batch, outer batch], if TMA can address it so. Its rows are the `row_axes` axes
/// before the last. Axes along which it is broadcast get extent 1.
std::optional<TensorMapShape> map_of(const Operand& operand, int row_axes) {
  const int last = operand.rank() - 1;
  const int batch_axes = last - row_axes;
  const std::optional<int64_t> pitch = merged_stride(operand, batch_axes, last);
  const int64_t rows = element_count(operand.shape.slice(batch_axes, last));
  if (!pitch || (*pitch == 0 && rows > 1) || (operand.strides[last] != 1 && operand.shape[last] != 1)) return {};

  TensorMapShape map{size_of(operand.dtype), {operand.shape[last], rows, 1, 1}, {*pitch}};
  for (int axis = 0; axis < batch_axes; ++axis) {
    map.strides[batch_axes - axis] = operand.strides[axis];
    if (operand.strides[axis] != 0) map.extents[batch_axes - axis + 1] = operand.shape[axis];
  }
  const auto is_stride = [&](int64_t stride) {
    return stride >= 0 && stride < max_stride && stride * map.element_bytes % full_alignment == 0;
  };
  if (operand.alignment < full_alignment || !std::ranges::all_of(map.strides, is_stride)) return {};
  return map;
}

/// The map of an output or a residual, in which a box has the same coordinates as in the outputs' index space.
std::optional<TensorMapShape> output_map_of(const Problem& problem, const Operand& operand) {
  std::optional<TensorMapShape> map = map_of(operand, problem.as<Conv>() != nullptr ? 3 : 1);
  const ProductSize size = product_size(problem);
  // TMA clips a row that it stores only to a multiple of 16 bytes.
  const bool is_whole = size.n * size_of(operand.dtype) % full_alignment == 0;
  const int64_t batches = problem.as<Conv>() != nullptr ? 1 : size.batch;
  return map && is_whole && map->extents[2] * map->extents[3] == batches ? map : std::nullopt;
}

bool is_plain_product(const Problem& problem, const Conv& conv) {
  return conv.window.is_one_to_one() && conv.groups == 1 && map_of(problem.inputs[*plain_input(conv.image)], 3);
}

std::optional<TensorMapShape> source_map_of(const Problem& problem, int source) {
  const Operand& operand = problem.inputs[*plain_input(*sources_of(problem)[source])];
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr) {
    Dims axes = identity_axes(operand.rank());
    if (matrix_of(problem, source)->is_k_major == (source == 1)) std::swap(axes[axes.size() - 2], axes.back());
    return map_of({permuted(operand, axes), operand.dtype}, 1);
  }
  if (source == 1) {
    const auto [filters, channels] = std::pair{operand.shape[0], operand.shape[3]};
    const Layout by_tap{{operand.shape[1] * operand.shape[2], filters, channels}, {channels, operand.strides[0], 1}};
    return map_of({by_tap, operand.dtype}, 1);
  }
  if (is_plain_product(problem, *conv)) return map_of(operand, 3);
  std::optional<TensorMapShape> map = map_of(operand, 1);
  if (!map || map->extents[2] != operand.shape[1] || map->extents[3] != operand.shape[0]) return std::nullopt;
  map->window = conv->window;
  return map;
}

/// Declares the tensor map and the settings of operand `a` or `b`.
void write_source_map(KernelWriter& kernel, const ProblemTraits& traits, int source, int lines, int shares) {
  const bool is_k_major = source == 0 ? traits.a_is_k_major : traits.b_is_k_major;
  const KernelSpec& spec = kernel.spec();
  const int input = *plain_input(*sources_of(spec.problem)[source]);
  const std::string_view name = source == 0 ? "a" : "b";
  TensorMapShape map = *source_map_of(spec.problem, source);
  const int depth = traits.k_tile_bytes / map.element_bytes;
  map.box_columns = is_k_major ? depth : block_lines(lines);
  // TMA is slow to fill lines past the end with zeros, and their results are never stored anyway. But bf16x3 looks at
  // the magnitudes in all lines.
  const bool may_be_cut = is_k_major && shares == 1 && !map.window && !needs_bf16x3(spec.problem);
  int loaded_lines = may_be_cut ? static_cast<int>(std::min<int64_t>(lines, map.extents[1])) : lines;
  map.box_rows = (is_k_major ? loaded_lines : depth) / shares;
  if (traits.halo && source == 0) {
    map.window.reset();
    map.box_rows = traits.halo->pitch;
    map.box_planes[0] = traits.halo->height();
    loaded_lines = lines / Halo::pixels * map.box_rows * map.box_planes[0];
  } else {
    loaded_lines *= traits.taps_in_k_tile();
  }
  kernel.size({name, "_k_tile_bytes"}, int64_t{loaded_lines} * traits.k_tile_bytes);
  kernel.tensor_map({name, "_map"}, spec.places[input], map);
  kernel.size({name, "_batch_axes"}, (map.extents[2] > 1 ? 1 : 0) + (map.extents[3] > 1 ? 2 : 0));
  kernel.setting({name, "_is_k_major"}, is_k_major);
  kernel.setting({name, "_block_lines"}, block_lines(lines));
  kernel.setting({name, "_is_constant"}, spec.problem.inputs[input].constant);
}

/// See InterleavingLoaderB. Each lane then holds this many neighbouring columns of a box, and else two.
constexpr int interleaved_width = 16;

bool interleaves_columns(const Problem& problem, const ProblemTraits& traits, const Variant& variant) {
  // In fp8, a NaN in the next tap's weights would spoil the zeros that pad this one's channels.
  const bool has_whole_taps = !traits.is_windowed || traits.k_tiles * traits.k_tile_bytes == traits.size.k;
  if (!(traits.is_integer || (traits.is_fp8 && has_whole_taps)) || traits.output_bytes != 1 || !traits.has_tma_store ||
      variant.store_stages == 0)
    return false;
  const TensorMapShape b = *source_map_of(problem, 1);
  const bool has_batches = problem.as<Matmul>() != nullptr && b.extents[2] * b.extents[3] > 1;
  return !has_batches && variant.tiling.tile_n % (4 * interleaved_width * variant.tiling.cluster_m) == 0;
}

/// As `write_source_map`, for InterleavingLoaderB.
void write_interleaving_map(KernelWriter& kernel, const ProblemTraits& traits, int lines) {
  const Problem& problem = kernel.spec().problem;
  const auto [input, is_k_major, pitch] = *matrix_of(problem, 1);
  const TensorMapShape map{.element_bytes = 1,
                           .extents = {traits.size.k, 2, traits.size.n / interleaved_width, interleaved_width / 2},
                           .strides = {pitch, pitch * interleaved_width, pitch * 2},
                           .box_columns = traits.k_tile_bytes,
                           .box_rows = 2,
                           .box_planes = {4, interleaved_width / 2}};
  kernel.size("b_k_tile_bytes", int64_t{lines} * traits.k_tile_bytes);
  kernel.tensor_map("b_map", kernel.spec().places[input], map);
  kernel.size("b_batch_axes", 0);
  kernel.setting("b_is_k_major", true);
  kernel.setting("b_block_lines", block_lines(lines));
  kernel.setting("b_is_constant", problem.inputs[input].constant);
}

void write_epilogue(KernelWriter& kernel, const ProblemTraits& traits, const Variant& variant) {
  const KernelSpec& spec = kernel.spec();
  const bool is_persistent = variant.store_stages > 0;
  const bool has_tma_store = is_persistent && traits.has_tma_store;
  kernel.flag("BATON_PERSISTENT", is_persistent);
  kernel.flag("BATON_TMA_STORE", has_tma_store);
  kernel.flag("BATON_TMA_RESIDUAL", has_tma_residual(traits, variant));
  if (!is_persistent) return write_outputs(kernel, 8);

  const auto write_map = [&](const Name& name, const Operand& operand, Location place) {
    constexpr int box_rows = 16;
    TensorMapShape map = *(traits.halo ? map_of(operand, 1) : output_map_of(spec.problem, operand));
    map.box_columns = variant.box_columns;
    map.box_rows = traits.halo ? std::min(box_rows, traits.halo->width) : box_rows;
    map.box_planes[0] = box_rows / map.box_rows;
    kernel.tensor_map(name, place, map);
  };
  const Operand& output = spec.problem.outputs.front().operand;
  kernel.type("Output", output.dtype);
  // Outputs that don't fit L2 are stored evict-first, or they would push the operands out of it.
  kernel.size("streams_outputs", traits.bytes > static_cast<double>(spec.gpu.cache_bytes) ? 1 : 0);
  kernel.setting("store_stages", variant.store_stages);
  kernel.setting("drains_at_once", drains_at_once(traits));
  kernel.setting("stage_sets", stage_sets(traits, variant));
  kernel.setting("box_columns", variant.box_columns);
  kernel.setting("unrolls_boxes", traits.epilogue_instructions * variant.accumulators_per_thread() <=
                                      (drains_at_once(traits) ? max_unrolled_for_bytes : max_unrolled_instructions));
  if (has_tma_store) write_map("output_map", output, spec.places.back());

  IndexSpace space = output_space(spec.problem, 2);
  space.width = interleaves_columns(spec.problem, traits, variant) ? interleaved_width : 2;
  ExprWriter outputs{kernel, "Outputs", space};
  if (has_tma_residual(traits, variant)) {
    write_map("input_map", spec.problem.inputs[*traits.tma_residual], spec.places[*traits.tma_residual]);
    outputs.supply(*traits.tma_residual);
  }
  outputs.all_outputs();
  outputs.finish();
}

/// Whether to load `b` evict-first: few blocks read each part of it, all at about the same time. A model's weights
/// would otherwise push its activations and its code out of L2.
bool streams_b(const KernelSpec& spec, const ProblemTraits& traits, const Tiling& tiling) {
  const Operand& b = spec.problem.inputs[matrix_of(spec.problem, 1)->input];
  constexpr int64_t most_readers = 4;
  const bool is_large = reach_of(b).last * size_of(b.dtype) > spec.gpu.cache_bytes / 4;
  return traits.size.batch == 1 && tiling.clusters_down(traits.size) <= most_readers && (b.constant || is_large);
}

/// A pixel that fits a shorter k-tile gets that. WGMMA takes 32 bytes of k at a time.
int k_tile_for_pixels(int64_t bytes) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(bytes, 32, k_tile_bytes)));
}

/// The traits of a Conv in patches of that width, if it can run so and that loads less.
std::optional<ProblemTraits> with_halo(const Problem& problem, ProblemTraits traits, int width) {
  constexpr int64_t longest_box = 256;
  const auto* conv = problem.as<Conv>();
  if (!traits.is_windowed || !is_16_bit(conv->image.dtype()) || conv->window.stride != Window{}.stride ||
      !traits.can_be_persistent || !traits.has_tma_store || traits.output_bytes == 1) {
    return std::nullopt;
  }
  const int64_t taps = conv->window.size[1];
  const int64_t pitch = width + ((taps - 1) * conv->window.dilation[1]);
  if (pitch > longest_box || 3 * pitch > 2 * taps * width) return std::nullopt;
  traits.halo = {width, static_cast<int>(pitch), static_cast<int>(taps)};
  traits.size.m =
      problem.shape[0] * round_up(problem.shape[1], traits.halo->height()) * round_up(problem.shape[2], width);
  // With a line of taps in it, half a k-tile is long enough, and saves multiplying zeros.
  const int64_t pixel_bytes = conv->filter.shape.back() * size_of(conv->image.dtype());
  if (pixel_bytes % k_tile_bytes == k_tile_bytes / 2) traits.k_tile_bytes = k_tile_bytes / 2;
  for (int& alignment : traits.row_alignment) alignment = std::min(alignment, traits.k_tile_bytes);
  traits.k_tiles = conv->window.size[0] * ceil_div(pixel_bytes, traits.k_tile_bytes);
  return traits.size.m < max_extent ? std::optional{traits} : std::nullopt;
}

/// The traits of the problem as it is, and in each kind of patch that wastes little. Or else those of the wanted route.
std::vector<ProblemTraits> forms_of(const Gpu& gpu, const Problem& problem, std::string_view wanted) {
  constexpr double most_padding = 1.35;
  const ProblemTraits plain = traits_of(gpu, problem);
  const int wanted_width = number_after(wanted, ",halo", 0);
  std::vector<ProblemTraits> forms;
  if (wanted_width == 0) forms.push_back(plain);
  std::optional<ProblemTraits> best;
  for (const int width : {Halo::pixels, 8}) {
    const auto patched = wanted.empty() || wanted_width == width ? with_halo(problem, plain, width) : std::nullopt;
    if (patched && (!best || patched->size.m < best->size.m)) best = patched;
  }
  if (best && (!wanted.empty() || static_cast<double>(best->size.m) < most_padding * static_cast<double>(plain.size.m)))
    forms.push_back(*best);
  return forms;
}

void write_halo(KernelWriter& kernel, const ProblemTraits& traits, const Variant& variant) {
  kernel.flag("BATON_HALO", traits.halo.has_value());
  kernel.setting("a_rows_in_stage", a_rows_in_stage(traits, variant));
  kernel.setting("taps_in_k_tile", traits.taps_in_k_tile());
  if (!traits.halo) return;
  const Problem& problem = kernel.spec().problem;
  kernel.setting("patch_width", traits.halo->width);
  kernel.setting("patch_pitch", traits.halo->pitch);
  kernel.setting("patch_rows", traits.halo->rows());
  kernel.setting("dilation_x", problem.as<Conv>()->window.dilation[1]);
  kernel.size("lines", problem.shape[1]);
  kernel.size("line_pixels", problem.shape[2]);
  kernel.divisor("patches_down", ceil_div(problem.shape[1], traits.halo->height()));
  kernel.divisor("patches_across", ceil_div(problem.shape[2], traits.halo->width));
}

double epilogue_instructions(const Problem& problem) {
  const Listing listing = flatten(output_values(problem));
  double count = 2 - quantising_savings(listing);
  for (const Instruction& instruction : listing.instructions) {
    if (instruction.op != Op::constant) count += primitive(instruction.op).relative_error > 1 ? 18 : 1;
  }
  return count;
}

void add_variants(const Gpu& gpu, const Problem& problem, const ProblemTraits& traits, Candidates& candidates) {
  const double copying = make_k_major_seconds(gpu, problem);
  for (const auto& [variant, form, seconds] : variants_to_offer(gpu, traits, candidates)) {
    const auto write = [traits, chosen = variant](KernelSpec spec) {
      KernelSequence made;
      make_k_major(made, spec);
      add_product(made, spec, chosen.tiling.split_k,
                  [&](const KernelSpec& part) { return wgmma_kernel(part, traits, chosen); });
      return made;
    };
    // Each launch also encodes its tensor maps.
    constexpr double encoding_seconds = 0.9e-6;
    const int launches = 1 + (variant.tiling.split_k > 1 ? 1 : 0) + (copying > 0 ? 1 : 0);
    Candidate candidate{formatted("{}/{}", family, variant.label(form)),        seconds + copying, form, true, write,
                        (launches * launch_queueing_seconds) + encoding_seconds};
    form == Form::standby ? candidates.add_standby(std::move(candidate)) : candidates.add(std::move(candidate));
  }
}

}  // namespace

// The instruction names every accumulator register as an operand, so it is generated and not a template.
void write_instruction(KernelWriter& kernel, const Name& name, const WgmmaShape& shape) {
  const Problem& problem = kernel.spec().problem;
  const int64_t count = shape.columns / 2;
  // These two lists follow from `count`, which is hashed below.
  Text registers;
  Text operands;
  for (int i = 0; i < count && kernel.spec().prints; ++i) {
    registers.append_unhashed(formatted("{}%{}", i == 0 ? "" : ", ", i));
    operands.append_unhashed(formatted("{}BATON_ACCUMULATOR(accum[{}])", i == 0 ? "" : ", ", i));
  }
  const Text a = shape.has_a_in_registers
                     ? kernel.text("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                     : kernel.text("%{}", count + 2);
  const int depth = instruction_depth(problem);
  Text options = is_floating(result_type(problem)) ? ", 1, 1" : "";
  if (depth == 16 && !shape.has_a_in_registers) options += kernel.text(", {:d}", shape.transposes_a);
  if (depth == 16) options += kernel.text(", {:d}", shape.transposes_b);
  kernel.code(kernel.text(
      "inline void {0}(config::Accumulator* accum, {1} a, u64 b, u32 accumulates) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.u32 p, %{2}, 0; wgmma.mma_async.sync.aligned.m64n{3}k{4}.{5} "
      "{{{6}}}, {7}, %{8}, p{9}; }}\" : {10} : \"l\"(b), \"r\"(accumulates), {11});\n}}\n",
      name, shape.has_a_in_registers ? "Lanes<u32, 4>" : "u64", count + 1, shape.columns, depth,
      instruction_types(problem), registers, a, count, options, operands,
      shape.has_a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))"));
}

std::optional<std::string> why_not(const Gpu& gpu, const Problem& problem) {
  if (gpu.version != 90) return "needs compute capability 9.0";
  if (std::optional<std::string> reason = why_not_tensor_cores(gpu, problem)) return reason;
  const auto [batch, m, n, k] = product_size(problem);
  if (std::max({batch, m, n, k}) >= max_extent) return "a size is past 2^29";
  if (const auto* conv = problem.as<Conv>()) {
    constexpr int64_t least_in_group = 64;
    const bool has_whole_tiles =
        is_16_bit(conv->image.dtype()) && std::gcd(conv->filter.shape.back(), n) % least_in_group == 0;
    if (conv->groups > 1 && !has_whole_tiles)
      return formatted("needs one group, or 16 bits and multiples of {} channels and filters in each", least_in_group);
    if (!is_window_supported(conv->window)) return "needs strides up to 8, and padding and windows up to 127";
  } else if (problem.shape.size() - 2 > max_batch_axes) {
    return formatted("needs at most {} batch axes that don't merge", max_batch_axes);
  }
  if (!source_map_of(problem, 0) || !source_map_of(problem, 1)) return "needs sources with positive strides";
  return std::nullopt;
}

ProblemTraits traits_of(const Gpu& gpu, const Problem& problem) {
  const DType dtype = sources_of(problem).front()->dtype();
  const Operand& output = problem.outputs.front().operand;
  ProblemTraits traits{
      .size = product_size(problem),
      .is_fp8 = is_floating(dtype) && size_of(dtype) == 1,
      .is_integer = !is_floating(dtype),
      .is_bf16x3 = needs_bf16x3(problem),
      .output_bytes = size_of(output.dtype),
      .can_be_persistent = problem.outputs.size() == 1 && output.strides.back() == 1 && size_of(output.dtype) <= 4,
      .has_tma_store = output_map_of(problem, output).has_value(),
      .epilogue_instructions = epilogue_instructions(problem),
      .bytes = cost_of(problem).bytes};
  if (const auto* conv = problem.as<Conv>()) {
    traits.is_windowed = !is_plain_product(problem, *conv);
    traits.has_groups = conv->groups > 1;
    traits.line_pixels = problem.shape[2];
    const int64_t pixel_bytes = conv->filter.shape.back() * size_of(dtype);
    if (size_of(dtype) <= 2) traits.k_tile_bytes = k_tile_for_pixels(pixel_bytes);
    traits.k_tiles = conv->window.size[0] * conv->window.size[1] * ceil_div(pixel_bytes, traits.k_tile_bytes);
  } else {
    traits.a_is_k_major = !is_16_bit(dtype) || matrix_of(problem, 0)->is_k_major;
    traits.b_is_k_major = !is_16_bit(dtype) || matrix_of(problem, 1)->is_k_major;
    traits.k_tiles = ceil_div(traits.size.k * size_of(dtype), k_tile_bytes);
    const auto is_constant = [&](int source) { return problem.inputs[matrix_of(problem, source)->input].constant; };
    traits.streams_weights = is_constant(1) && !is_constant(0) && traits.size.m <= most_streaming_rows &&
                             traits.size.n * traits.size.k * size_of(dtype) > gpu.cache_bytes / 8;
  }
  for (const int source : {0, 1}) {
    const TensorMapShape map = *source_map_of(problem, source);
    const bool is_copied =
        size_of(dtype) != 2 && problem.as<Matmul>() != nullptr && !matrix_of(problem, source)->is_k_major;
    const int64_t pitch = is_copied || map.extents[1] == 1 ? 0 : map.strides[0] * map.element_bytes;
    traits.row_alignment[source] = static_cast<int>(std::gcd<int64_t>(pitch, traits.k_tile_bytes));
  }
  for (const Instruction& instruction : flatten(output_values(problem)).instructions) {
    if (instruction.op != Op::read) continue;
    const Operand& input = problem.inputs[instruction.slot];
    // With a single row, a bias has the output's layout too, but it must not change the kernel.
    const bool is_bias = input.constant && merged_stride(input, 0, input.rank() - 1) == 0;
    if (!is_bias && size_of(input.dtype) == traits.output_bytes && output_map_of(problem, input))
      traits.tma_residual = instruction.slot;
  }
  traits.has_wide_weights = problem.inputs[matrix_of(problem, 1)->input].constant && traits.size.n >= wide_columns;
  return traits;
}

Kernel wgmma_kernel(const KernelSpec& spec, const ProblemTraits& traits, const Variant& variant) {
  const Problem& problem = spec.problem;
  const Tiling& tiling = variant.tiling;
  const SharedLayout layout = layout_of(traits, variant);
  const int resident = resident_blocks(spec.gpu, traits, variant);
  const bool reallocates_registers = variant.consumers == 2 && resident == 1;
  const int threads = (variant.consumers + (traits.is_bf16x3 ? 1 : 0)) * 128 + (reallocates_registers ? 128 : 64);
  const int64_t tiles = tiling.clusters(traits.size);
  const int64_t clusters =
      variant.store_stages > 0 ? std::min<int64_t>(tiles, spec.gpu.multiprocessors / tiling.cluster_size()) : tiles;

  KernelWriter kernel{spec, "wgmma"};
  write_source_map(kernel, traits, 0, variant.loaded_rows, tiling.cluster_n);
  const bool interleaves = interleaves_columns(problem, traits, variant);
  kernel.flag("BATON_INTERLEAVES", interleaves);
  interleaves ? write_interleaving_map(kernel, traits, tiling.tile_n)
              : write_source_map(kernel, traits, 1, tiling.tile_n, tiling.cluster_m);
  write_tiling(kernel, tiling, traits.size, traits.k_tiles, traits.is_windowed);
  write_elements(kernel);
  write_instruction(kernel, "wgmma_instruction",
                    {tiling.tile_n, traits.is_bf16x3, !traits.a_is_k_major, !traits.b_is_k_major});
  kernel.setting("k_tile_bytes", traits.k_tile_bytes);
  kernel.setting("threads", threads);
  kernel.setting("resident", resident);
  kernel.setting("reallocates_registers", reallocates_registers);
  kernel.setting("consumers", variant.consumers);
  kernel.setting("is_ping_pong", variant.is_ping_pong);
  kernel.setting("triggers_late", variant.triggers_late);
  kernel.setting("cluster_m", tiling.cluster_m);
  kernel.setting("cluster_n", tiling.cluster_n);
  kernel.setting("cluster_split_k", tiling.cluster_split_k);
  kernel.setting("loaded_rows", variant.loaded_rows);
  kernel.setting("stages", variant.stages);
  if (traits.is_bf16x3) kernel.setting("split_stages", variant.split_stages);
  kernel.setting("epilogue_offset", layout.epilogue_offset);
  kernel.setting("barriers_offset", layout.barriers_offset);
  const bool has_batches = problem.as<Matmul>() != nullptr && problem.shape.size() > 2;
  kernel.divisor("inner_batches", has_batches ? problem.shape[problem.shape.size() - 3] : 1);
  kernel.size("b_is_streamed", streams_b(spec, traits, tiling) ? 1 : 0);
  if (traits.is_windowed) {
    const Window& window = problem.as<Conv>()->window;
    kernel.divisor("k_tiles_in_tap", traits.k_tiles * traits.taps_in_k_tile() / (window.size[0] * window.size[1]));
  }
  write_halo(kernel, traits, variant);
  write_epilogue(kernel, traits, variant);
  return kernel.finish({clusters * tiling.cluster_size(), threads, tiling.cluster_size(), layout.bytes});
}

}  // namespace wgmma

void offer_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace wgmma;
  if (auto reason = why_not(gpu, problem)) return candidates.refuse(family, std::move(*reason));
  for (const ProblemTraits& traits : forms_of(gpu, problem, candidates.wanted))
    add_variants(gpu, problem, traits, candidates);
}

}  // namespace baton::cuda
