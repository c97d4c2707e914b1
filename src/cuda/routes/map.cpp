#include <bit>

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/lanes.hpp"
#include "cuda/routes/own.hpp"
#include "cuda/routes/repacking.hpp"
#include "problem/simplify.hpp"

namespace baton::cuda {
namespace {

constexpr int map_threads = 256;
constexpr int sector_bytes = 32;
constexpr int64_t least_lanes = 4;
constexpr int64_t few_loads = 4;

int64_t load_count(const Problem& problem) {
  return std::ranges::count(flatten(output_values(problem)).instructions, Op::load, &Instruction::op);
}

/// Whether an input is contiguous along the rows, and there are enough rows to give neighbouring ones to a warp.
bool has_transposed_input(const Problem& problem) {
  const int rows = problem.shape.size() - 2;
  return rows >= 0 && problem.shape[rows] >= warp_size / 2 &&
         std::ranges::any_of(problem.inputs, [&](const auto& input) {
           return input.shape == problem.shape && input.strides[rows] == 1 && std::abs(input.strides.back()) > 1;
         });
}

/// For a Map that gathers along its last axis, as a planar Resize does: the longest axis along which a thread's lanes
/// could share their index arithmetic. That arithmetic costs several times as much as the loads.
std::optional<int> axis_for_shared_indices(const Problem& problem) {
  const std::vector<Expr> values = output_values(problem);
  const int last = problem.shape.size() - 1;
  if (!contains(values, Op::load)) return std::nullopt;
  const Listing listing = flatten(values);
  const LanePatterns along_last{problem, listing, last};
  if (!along_last.has_scattered_loads() && !along_last.has_strided_loads()) return std::nullopt;

  std::optional<int> best;
  const auto merit = [&](int axis) {
    return std::pair{!LanePatterns{problem, listing, axis}.has_strided_loads(), problem.shape[axis]};
  };
  for (int axis = 0; axis < last; ++axis) {
    if (problem.shape[axis] < least_lanes || LanePatterns{problem, listing, axis}.has_scattered_loads()) continue;
    if (!best || merit(axis) > merit(*best)) best = axis;
  }
  return best;
}

/// For a gather from a few interleaved channels into planes: the axis of those channels. They are too few for a vector,
/// but neighbouring threads that take them share their cache lines.
std::optional<int> axis_of_few_channels(const Problem& problem) {
  const std::vector<Expr> values = output_values(problem);
  if (!contains(values, Op::load)) return std::nullopt;
  const Listing listing = flatten(values);
  const int last = problem.shape.size() - 1;
  const LanePatterns along_last{problem, listing, last};
  if (!along_last.has_scattered_loads() && !along_last.has_strided_loads()) return std::nullopt;
  for (int axis = 0; axis < last; ++axis) {
    if (problem.shape[axis] < 2 || problem.shape[axis] >= least_lanes) continue;
    const LanePatterns along{problem, listing, axis};
    if (!along.has_scattered_loads() && !along.has_strided_loads()) return axis;
  }
  return std::nullopt;
}

/// What a thread computes, and how threads are ordered. See kernels/map.cu.
struct ThreadMapping {
  int width = 1;
  int vectors = 1;
  int band = 1;
};

ThreadMapping mapping_along_last_axis(const KernelSpec& spec) {
  const Problem& problem = spec.problem;
  const Operand& output = problem.outputs.front().operand;
  const int64_t columns = problem.shape.back();
  const int64_t rows = element_count(problem.shape) / columns;
  const bool is_standby = spec.form == Form::standby;
  const bool is_banded = !is_standby && has_transposed_input(problem) && columns >= least_lanes;
  const int band = is_banded ? warp_size : 1;

  int width = is_standby ? 1 : vector_width(output);
  if (is_banded && width > 1) width = sector_bytes / size_of(output.dtype);
  if (is_banded && !is_vector(output, width)) width = vector_width(output);
  if (rows > 1) width = std::min(width, static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<int64_t>(columns, 64))));

  // Each thread has about 16 bytes of loads in flight. With fewer, the threads can't saturate the memory, and with many
  // more, a small Map has too few threads. A gather with many loads gets a single vector, and a short one if each
  // lane loads by itself.
  int widest = size_of(output.dtype);
  for (const Operand& input : problem.inputs) widest = std::max(widest, size_of(input.dtype));
  const bool gathers = contains(output_values(problem), Op::load);
  const bool is_scattered =
      gathers && LanePatterns{problem, flatten(output_values(problem)), problem.shape.size() - 1}.has_scattered_loads();
  width = std::min(width, is_scattered ? 4 : sector_bytes / widest);
  // A lane of a strided input loads by itself, and a wide vector would spread a warp's loads over many cache lines.
  for (const Operand& input : problem.inputs) {
    const int64_t stride = gathers || is_banded ? 0 : std::abs(input.strides.back());
    if (stride > 1 && stride <= least_lanes) width = std::min(width, stride == 2 ? 4 : 2);
  }
  if (gathers && (is_standby || (is_scattered && width > 1) || load_count(problem) > few_loads))
    return {width, 1, band};
  return {width, std::clamp(full_alignment / (width * widest), 1, is_standby || gathers ? 4 : 8), band};
}

Kernel map_kernel(const KernelSpec& spec, ThreadMapping mapping) {
  const auto [width, vectors, band] = mapping;
  const Problem& problem = spec.problem;
  const int64_t columns = problem.shape.back();
  const int64_t rows = element_count(problem.shape) / columns;
  const int64_t items = round_up(rows, band) * ceil_div(columns, width);

  KernelWriter kernel{spec, "map"};
  kernel.setting("threads", map_threads);
  kernel.setting("vectors", vectors);
  kernel.setting("band", band);
  kernel.size("rows", rows);
  kernel.size("columns", columns);
  kernel.divisor("vectors_in_row", ceil_div(columns, width));
  kernel.reaches(items);
  ExprWriter outputs{kernel, "Outputs", {problem.shape, {problem.shape.size() - 1, 1}, width}};
  outputs.stay_inside();
  outputs.all_outputs();
  outputs.finish();
  return kernel.finish({ceil_div(items, map_threads * vectors), map_threads});
}

/// Whether neighbouring outputs load from places that data decides, as in a GridSample.
bool gathers_by_data(const Problem& problem) {
  const std::vector<Expr> values = output_values(problem);
  bool is_by_data = false;
  if (!contains(values, Op::load) || !contains(values, Op::read)) return false;
  for_each_node(values, [&](const Expr& node) { is_by_data |= node.op() == Op::load && contains(node, Op::read); });
  return is_by_data && LanePatterns{problem, flatten(values), problem.shape.size() - 1}.has_scattered_loads();
}

/// What a sum of many gathered elements, as in col2im, takes beyond its bytes: without vectors it is bound by L1.
double gathering_seconds(const Gpu& gpu, const Problem& problem) {
  constexpr double cycles_per_load = 0.8;
  if (problem.shape.back() >= least_lanes && !axis_of_few_channels(problem)) return 0;
  const int64_t loads = load_count(problem);
  const auto all = static_cast<double>(loads > few_loads ? loads * element_count(problem.shape) : 0);
  return all * cycles_per_load / (gpu.multiprocessors * gpu.clock_rate);
}

}  // namespace

Kernel map_kernel(const KernelSpec& spec) {
  if (spec.form == Form::standby) return map_kernel(spec, mapping_along_last_axis(spec));
  const std::optional<int> channels = axis_of_few_channels(spec.problem);
  const std::optional<int> axis = channels ? channels : axis_for_shared_indices(spec.problem);
  if (!axis) return map_kernel(spec, mapping_along_last_axis(spec));
  KernelSpec across = spec;
  Dims order = identity_axes(spec.problem.shape.size());
  std::rotate(order.begin() + *axis, order.begin() + *axis + 1, order.end());
  permute_map(across.problem, order);
  if (channels) return map_kernel(across, {});
  // A warp's threads still take neighbours along the output's last axis, so each of its stores is coalesced.
  return map_kernel(across, {.width = across.problem.shape.back() >= 8 ? 8 : 4, .band = map_threads});
}

void offer_map(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  // Without tiles, a transposed input is loaded an element at a time. A concatenation tests every part.
  const bool has_own_kernel = offer_transpose(gpu, problem, candidates) || offer_concat(gpu, problem, candidates) ||
                              offer_resample(gpu, problem, candidates);
  const double slowdown = has_own_kernel ? 1.5 : 1;
  Candidate candidate{.name = "cuda.map/vectors",
                      .seconds = candidates.predict([&] {
                        return (slowdown * streaming_seconds(gpu, problem)) + gathering_seconds(gpu, problem);
                      }),
                      .write = [](const KernelSpec& spec) { return KernelSequence{{map_kernel(spec)}}; }};
  // Constant sizes only save the divisions that find a point's axes.
  const bool gains_from_sizes = problem.shape.size() > 2 || !candidates.wanted.empty();
  std::vector variants{candidate};
  if (gathers_by_data(problem)) add_large_l1_variants(gpu, variants, 0.55);
  for (const Candidate& variant : variants)
    gains_from_sizes ? candidates.add_both_forms(variant) : candidates.add(variant);
  candidates.add_standby(candidate);
  offer_map_rows(gpu, problem, candidates);
}

void repack(KernelSequence& sequence, KernelSpec& spec, const Repacking& repacking) {
  const auto& [input, format, view, value, copy, seen] = repacking;
  const bool is_constant = view.constant;
  // Nothing about a constant's own layout changes with the sizes, so its packer needs no standby form.
  const Form form = spec.form == Form::standby && !is_constant ? Form::standby : Form::general;
  KernelSpec copying = spec_for(spec.gpu, simplify({Map{}, copy.shape, {view}, {{value, copy}}}), form, spec.prints);
  const int64_t bytes = reach_of(copy).last * size_of(copy.dtype);
  if (is_constant) {
    sequence.packings.push_back({input, format, bytes, map_kernel(copying)});
  } else {
    copying.places = {spec.places[input], sequence.workspace.reserve(bytes)};
    sequence.kernels.push_back(map_kernel(copying));
    spec.places[input] = copying.places[1];
  }
  repacking.apply_to(spec.problem);
}

}  // namespace baton::cuda
