#include "cuda/routes/wgmma.hpp"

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

// An epilogue that is longer than this for a tile becomes a loop.
constexpr double max_unrolled_instructions = 1500;

/// `operand` as [columns, rows, inner batch, outer batch], if the accelerator can address it so. Its rows are the
/// `row_axes` axes before the last. Axes along which it is broadcast get extent 1.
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

/// A box of the outputs' space is the same box of `operand`.
std::optional<TensorMapShape> output_map_of(const Problem& problem, const Operand& operand) {
  std::optional<TensorMapShape> map = map_of(operand, problem.as<Conv>() != nullptr ? 3 : 1);
  const ProductSize size = product_size(problem);
  // The accelerator clips a row that it stores only to a multiple of 16 bytes.
  const bool is_whole = size.n * size_of(operand.dtype) % full_alignment == 0;
  return map && is_whole && map->extents[2] * map->extents[3] == size.batch ? map : std::nullopt;
}

bool is_plain_product(const Problem& problem, const Conv& conv) {
  return conv.window.is_one_to_one() && map_of(problem.inputs[*plain_input(conv.image)], 3);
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

/// Its operands are as many registers as the tile is wide, so no template can spell it.
std::string instruction_for(const Work& work, const Variant& variant, DType dtype, const std::string& types) {
  const int count = variant.tiling.tile_n / 2;
  std::vector<std::string> registers;
  std::vector<std::string> operands;
  for (int i = 0; i < count; ++i) {
    registers.push_back(formatted("%{}", i));
    operands.push_back(formatted("BATON_SUM(sums[{}])", i));
  }
  std::string options = work.is_integer ? "" : ", 1, 1";
  if (is_16_bit(dtype)) options += formatted(", {:d}, {:d}", !work.a_is_k_major, !work.b_is_k_major);
  return formatted(
      "inline void wgmma_instruction(config::Sum (&sums)[{0}], u64 a, u64 b, u32 accumulates) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.u32 p, %{2}, 0; wgmma.mma_async.sync.aligned.m64n{3}k{4}.{5} "
      "{{{6}}}, %{0}, %{1}, p{7}; }}\" : {8} : \"l\"(a), \"l\"(b), \"r\"(accumulates));\n}}\n",
      count, count + 1, count + 2, variant.tiling.tile_n, 32 / size_of(dtype), types, joined(registers), options,
      joined(operands));
}

/// Returns whether it is constant.
bool write_source_map(KernelWriter& kernel, int source, bool is_k_major, int lines, int shares) {
  const Job& job = kernel.job();
  const int input = *plain_input(*sources_of(job.problem)[source]);
  const std::string name = source == 0 ? "a" : "b";
  TensorMapShape map = *source_map_of(job.problem, source);
  const int depth = step_bytes / map.element_bytes;
  map.box_columns = is_k_major ? depth : block_lines(lines);
  // The accelerator is slow to fill lines past the end with zeros, and their sums are dropped anyway.
  const bool may_be_cut = is_k_major && shares == 1 && !map.window;
  const int loaded_lines = may_be_cut ? static_cast<int>(std::min<int64_t>(lines, map.extents[1])) : lines;
  map.box_rows = (is_k_major ? loaded_lines : depth) / shares;
  kernel.size(name + "_step_bytes", int64_t{loaded_lines} * step_bytes);
  kernel.tensor_map(name + "_map", job.places[input], map);
  kernel.size(name + "_batch_axes", (map.extents[2] > 1 ? 1 : 0) + (map.extents[3] > 1 ? 2 : 0));
  kernel.setting(name + "_is_k_major", is_k_major);
  kernel.setting(name + "_block_lines", block_lines(lines));
  kernel.setting(name + "_is_constant", job.problem.inputs[input].constant);
  return job.problem.inputs[input].constant;
}

void write_writer(KernelWriter& kernel, const Work& work, const Variant& variant) {
  const Job& job = kernel.job();
  const bool has_boxes = variant.box_slots > 0;
  const bool stores_boxes = has_boxes && work.stores_boxes;
  const bool has_boxed_input = stores_boxes && work.boxed_input && variant.box_slots == variant.boxes_per_warp();
  kernel.flag("BATON_BOXES", has_boxes);
  kernel.flag("BATON_STORES_BOXES", stores_boxes);
  kernel.flag("BATON_BOXED_INPUT", has_boxed_input);
  if (!has_boxes) return write_outputs(kernel, 8);

  const auto write_map = [&](const std::string& name, const Operand& operand, Place place) {
    TensorMapShape map = *output_map_of(job.problem, operand);
    map.box_columns = variant.box_columns;
    map.box_rows = 16;
    kernel.tensor_map(name, place, map);
  };
  const Operand& output = job.problem.outputs.front().operand;
  kernel.type("Output", output.dtype);
  // Outputs that the cache can't hold would only push the sources out of it.
  kernel.setting("streams_outputs", work.bytes > static_cast<double>(job.gpu.cache_bytes));
  kernel.setting("box_slots", variant.box_slots);
  kernel.setting("box_columns", variant.box_columns);
  kernel.setting("unrolls_boxes", work.epilogue_instructions * variant.sums_per_thread() <= max_unrolled_instructions);
  if (stores_boxes) write_map("output_map", output, job.places.back());

  Space space = output_space(job.problem, 2);
  space.width = 2;
  Formulas outputs{kernel, "Outputs", space};
  if (has_boxed_input) {
    write_map("input_map", job.problem.inputs[*work.boxed_input], job.places[*work.boxed_input]);
    outputs.supply(*work.boxed_input);
  }
  outputs.all_outputs();
  outputs.finish();
}

/// Whether few blocks want each part of `b`, all at about the same time, and it should then leave the cache. A model's
/// weights would otherwise push out its activations and its code.
bool streams_b(const Job& job, const Work& work, const Tiling& tiling) {
  const Operand& b = job.problem.inputs[matrix_of(job.problem, 1)->input];
  constexpr int64_t most_readers = 4;
  const bool is_large = reach_of(b).last * size_of(b.dtype) > job.gpu.cache_bytes / 4;
  return work.size.batch == 1 && tiling.clusters_down(work.size) <= most_readers && (b.constant || is_large);
}

double epilogue_instructions(const Problem& problem) {
  double count = 2;
  for (const Instruction& instruction : flatten(output_values(problem)).instructions) {
    if (instruction.op != Op::constant) count += primitive(instruction.op).relative_error > 1 ? 18 : 1;
  }
  return count;
}

}  // namespace

std::optional<std::string> why_not(const Gpu& gpu, const Problem& problem) {
  if (gpu.version != 90) return "needs compute capability 9.0";
  if (std::optional<std::string> reason = why_not_tensor_cores(gpu, problem)) return reason;
  const auto [batch, m, n, k] = product_size(problem);
  if (std::max({batch, m, n, k}) >= max_extent) return "a size is past 2^29";
  if (const auto* conv = problem.as<Conv>()) {
    if (conv->groups > 1) return "needs one group";
    if (!is_window_supported(conv->window)) return "needs strides up to 8, and padding and windows up to 127";
  } else if (problem.shape.size() - 2 > max_batch_axes) {
    return formatted("needs at most {} batch axes that don't merge", max_batch_axes);
  }
  if (!source_map_of(problem, 0) || !source_map_of(problem, 1)) return "needs sources with positive strides";
  return std::nullopt;
}

Work work_of(const Gpu& gpu, const Problem& problem) {
  const DType dtype = sources_of(problem).front()->dtype();
  const Operand& output = problem.outputs.front().operand;
  Work work{.size = product_size(problem),
            .is_fp8 = is_floating(dtype) && size_of(dtype) == 1,
            .is_integer = !is_floating(dtype),
            .output_bytes = size_of(output.dtype),
            .takes_boxes = problem.outputs.size() == 1 && output.strides.back() == 1 && size_of(output.dtype) <= 4,
            .stores_boxes = output_map_of(problem, output).has_value(),
            .epilogue_instructions = epilogue_instructions(problem),
            .bytes = cost_of(problem).bytes};
  if (const auto* conv = problem.as<Conv>()) {
    work.is_windowed = !is_plain_product(problem, *conv);
    work.line_pixels = problem.shape[2];
    work.steps =
        conv->window.size[0] * conv->window.size[1] * ceil_div(conv->image.shape.back() * size_of(dtype), step_bytes);
  } else {
    work.a_is_k_major = !is_16_bit(dtype) || matrix_of(problem, 0)->is_k_major;
    work.b_is_k_major = !is_16_bit(dtype) || matrix_of(problem, 1)->is_k_major;
    work.steps = ceil_div(work.size.k * size_of(dtype), step_bytes);
    const auto is_constant = [&](int source) { return problem.inputs[matrix_of(problem, source)->input].constant; };
    work.streams_weights = is_constant(1) && !is_constant(0) && work.size.m <= most_streaming_rows &&
                           work.size.n * work.size.k * size_of(dtype) > gpu.cache_bytes / 8;
  }
  for (const int source : {0, 1}) {
    const TensorMapShape map = *source_map_of(problem, source);
    const bool is_copied =
        size_of(dtype) != 2 && problem.as<Matmul>() != nullptr && !matrix_of(problem, source)->is_k_major;
    const int64_t pitch = is_copied || map.extents[1] == 1 ? 0 : map.strides[0] * map.element_bytes;
    work.row_alignment[source] = static_cast<int>(std::gcd<int64_t>(pitch, step_bytes));
  }
  for (const Instruction& instruction : flatten(output_values(problem)).instructions) {
    if (instruction.op != Op::read) continue;
    const Operand& input = problem.inputs[instruction.slot];
    if (size_of(input.dtype) == work.output_bytes && output_map_of(problem, input)) work.boxed_input = instruction.slot;
  }
  return work;
}

Kernel wgmma_kernel(const Job& job, const Work& work, const Variant& variant) {
  const Problem& problem = job.problem;
  const Tiling& tiling = variant.tiling;
  const SharedLayout layout = layout_of(work, variant);
  const int resident = resident_blocks(job.gpu, work, variant);
  const bool moves_registers = variant.consumers == 2 && resident == 1;
  const int threads = variant.consumers * 128 + (moves_registers ? 128 : 64);
  const int64_t tiles = tiling.clusters(work.size);
  const int64_t clusters =
      variant.box_slots > 0 ? std::min<int64_t>(tiles, job.gpu.multiprocessors / tiling.cluster_size()) : tiles;

  KernelWriter kernel{job, "wgmma"};
  bool reads_early = write_source_map(kernel, 0, work.a_is_k_major, variant.loaded_rows, tiling.cluster_n);
  reads_early |= write_source_map(kernel, 1, work.b_is_k_major, tiling.tile_n, tiling.cluster_m);
  write_tiling(kernel, tiling, work.steps, work.is_windowed);
  kernel.code(instruction_for(work, variant, sources_of(problem).front()->dtype(), write_elements(kernel)));
  kernel.setting("threads", threads);
  kernel.setting("resident", resident);
  kernel.setting("moves_registers", moves_registers);
  kernel.setting("consumers", variant.consumers);
  kernel.setting("takes_turns", variant.takes_turns);
  kernel.setting("releases_late", variant.releases_late);
  kernel.setting("cluster_m", tiling.cluster_m);
  kernel.setting("cluster_n", tiling.cluster_n);
  kernel.setting("parts", tiling.parts);
  kernel.setting("loaded_rows", variant.loaded_rows);
  kernel.setting("stages", variant.stages);
  kernel.setting("writer_offset", layout.writer_offset);
  kernel.setting("barriers_offset", layout.barriers_offset);
  const bool has_batches = problem.as<Matmul>() != nullptr && problem.shape.size() > 2;
  kernel.divisor("inner_batches", has_batches ? problem.shape[problem.shape.size() - 3] : 1);
  kernel.setting("b_is_streamed", streams_b(job, work, tiling));
  if (work.is_windowed) {
    const Window& window = problem.as<Conv>()->window;
    kernel.divisor("steps_in_tap", work.steps / (window.size[0] * window.size[1]));
  }
  write_writer(kernel, work, variant);
  return kernel.finish({clusters * tiling.cluster_size(), threads, tiling.cluster_size(), layout.bytes}, reads_early);
}

}  // namespace wgmma

void offer_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace wgmma;
  if (auto reason = why_not(gpu, problem)) return candidates.refuse(family, std::move(*reason));
  const Work work = work_of(gpu, problem);
  const double copying = make_k_major_seconds(gpu, problem);
  for (const Form form : {Form::general, Form::specialised}) {
    for (const Choice& choice : choose(gpu, work, form)) {
      const auto plan = [work, variant = choice.variant](Job job) {
        Plan made;
        make_k_major(made, job);
        add_product(made, job, variant.tiling.slices,
                    [&](const Job& part) { return wgmma_kernel(part, work, variant); });
        return made;
      };
      // Each launch also encodes its tensor maps.
      constexpr double encoding_seconds = 0.9e-6;
      const int launches = 1 + (choice.variant.tiling.slices > 1 ? 1 : 0) + (copying > 0 ? 1 : 0);
      candidates.add({formatted("{}/{}", family, choice.variant.label()), choice.seconds + copying, form, true, plan,
                      (launches * launch_queueing_seconds) + encoding_seconds});
    }
  }
}

}  // namespace baton::cuda
