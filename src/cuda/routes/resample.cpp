// The variant of kernels/resample.cu, for a Map that resamples an image along one axis or two neighbouring ones.
#include "core/arithmetic.hpp"
#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"
#include "cuda/routes/separable.hpp"
#include "problem/cost.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace {

constexpr int resample_threads = 128;
/// A thread holds an offset and a weight for each of its own taps.
constexpr int64_t most_taps_in_thread = 8;
constexpr int least_vector_bytes = 8;

/// How a thread walks through the Map: down the axis `rows`, with a vector of the axes after it.
struct Walk {
  Resampling resampling;
  int rows = 0;
  int widest = 1;
  bool has_vector_loads = false;
  Problem map;      ///< With result 0 in place of the sum. The image has its shape, and no stride along resampled axes.
  Problem outputs;  ///< The same, with the axes after `rows` merged if a vector is to span them.

  const AxisTaps& down() const { return resampling.axes[rows]; }
  const AxisTaps& across() const { return resampling.axes[rows + 1]; }
};

/// Merges the axes from `first` on, if one stride steps through them in all that the outputs read and write.
void merge_trailing_axes(Problem& map, int first) {
  if (!std::ranges::all_of(map.outputs, is_pointwise, &Output::value)) return;
  Problem merged = map;
  merged.shape = map.shape.slice(0, first);
  merged.shape.push_back(element_count(map.shape.slice(first, map.shape.size())));
  std::vector<Operand*> operands;
  for (const int slot : inputs_used_by(output_values(map))) operands.push_back(&merged.inputs[slot]);
  for (Output& output : merged.outputs) operands.push_back(&output.operand);
  for (Operand* operand : operands) {
    const std::optional<int64_t> stride = merged_stride(*operand, first, operand->rank());
    if (!stride) return;
    *operand = viewed(*operand, {merged.shape, operand->strides.slice(0, first)});
    operand->strides.push_back(*stride);
  }
  map = std::move(merged);
}

std::optional<Walk> walk_of(const Problem& map) {
  const int rank = map.shape.size();
  std::optional<Resampling> found = rank > 1 ? resampling_of(map) : std::nullopt;
  if (!found) return std::nullopt;
  const auto first_moved = std::ranges::find(found->axes, false, &AxisTaps::is_identity) - found->axes.begin();
  Walk walk{*std::move(found), static_cast<int>(std::min<int64_t>(first_moved, rank - 2))};
  const auto& [sum, input, axes] = walk.resampling;
  const Operand& image = map.inputs[input];
  const auto has_three_taps = [](const AxisTaps& taps) { return taps.positions.size() == 3; };
  if (first_moved == rank || std::ranges::any_of(axes, has_three_taps) || element_count(image.shape) == 0 ||
      !std::all_of(axes.begin() + walk.rows + 2, axes.end(), std::mem_fn(&AxisTaps::is_identity))) {
    return std::nullopt;
  }

  // `rewrite` rebuilds a node only if its arguments change, so the sum is still itself when it is visited.
  walk.map = map;
  rewrite_values(walk.map, [&](const Expr& node) {
    const bool is_sum = node.identity() == walk.resampling.sum.identity();
    return is_sum ? std::optional{Expr::result(0, compute_type(node.dtype()))} : std::nullopt;
  });
  std::vector<Expr> others = output_values(walk.map);
  Dims order;
  for (const AxisTaps& taps : axes) {
    others.insert(others.end(), taps.weights.begin(), taps.weights.end());
    others.insert(others.end(), taps.positions.begin(), taps.positions.end());
    order.push_back(taps.image_axis);
  }
  if (std::ranges::count(inputs_used_by(others), input) > 0) return std::nullopt;

  // The general kernel copies as fast as this one, unless it has to gather each lane.
  const Operand ordered = with_axes(image, order);
  const bool blends = walk.down().positions.size() + walk.across().positions.size() > 2;
  if (!blends && (axes.back().is_identity || std::abs(ordered.strides.back()) > 1)) return std::nullopt;
  Operand& view = walk.map.inputs[input];
  view = viewed(ordered, {map.shape, ordered.strides});
  view.strides[walk.rows] = 0;
  if (!walk.across().is_identity) view.strides[walk.rows + 1] = 0;

  const auto output_width = [](const Problem& problem) {
    return std::min(vector_width(problem.outputs.front().operand, problem.shape.back()), 8);
  };
  walk.outputs = walk.map;
  walk.widest = std::min(output_width(map), axes.back().is_identity ? vector_width(ordered) : 0);
  walk.has_vector_loads = walk.widest * size_of(image.dtype) >= least_vector_bytes;
  if (walk.has_vector_loads) return walk;
  merge_trailing_axes(walk.outputs, walk.rows + 1);
  const int64_t fitting = most_taps_in_thread / round_up(std::ssize(walk.across().positions), 2);
  walk.widest = std::min(output_width(walk.outputs), static_cast<int>(fitting));
  return walk;
}

/// A thread's share of the outputs: a run of at most `rows`, by a vector of `width`.
struct Strip {
  int64_t rows;
  int width;
};

void write_taps(KernelWriter& kernel, const Name& name, const IndexSpace& space, const AxisTaps& taps, DType dtype) {
  ExprWriter writer{kernel, name, space};
  writer.stay_inside();
  writer.values("positions", taps.positions);
  writer.values("weights", taps.weights.empty() ? std::vector{Expr::constant(1, dtype)} : taps.weights);
  writer.finish();
}

Kernel resample_kernel(const KernelSpec& given, const Walk& walk, Strip strip) {
  const KernelSpec spec = given.with(walk.map, given.places);
  const KernelSpec merged = given.with(walk.outputs, given.places);
  const Dims& shape = spec.problem.shape;
  const Operand& image = given.problem.inputs[walk.resampling.input];
  const Dims runs{walk.rows, 1, shape.size() - walk.rows - 1};
  const int64_t rows = shape[walk.rows];
  const int64_t vectors_in_row = element_count(shape.slice(walk.rows + 1, shape.size())) / strip.width;
  const int64_t vectors = element_count(shape.slice(0, walk.rows)) * vectors_in_row;
  const int64_t run_count = ceil_div(rows, strip.rows);

  KernelWriter kernel{spec, "resample"};
  kernel.type("Element", image.dtype);
  kernel.setting("threads", resample_threads);
  kernel.setting("has_vector_loads", walk.has_vector_loads);
  kernel.setting("row_taps", walk.down().positions.size());
  kernel.setting("weighs_rows", !walk.down().weights.empty());
  kernel.setting("column_taps", walk.across().positions.size());
  kernel.size("rows", rows);
  kernel.size("run_rows", ceil_div(rows, run_count));
  kernel.size("vectors", vectors);
  kernel.divisor("vectors_in_row", vectors_in_row);
  kernel.divisor("warps_in_run", ceil_div(vectors, warp_size));
  kernel.size("image_rows", image.shape[walk.down().image_axis]);
  kernel.size("row_stride", image.strides[walk.down().image_axis]);
  kernel.size("image_columns", image.shape[walk.across().image_axis]);
  kernel.size("column_stride", image.strides[walk.across().image_axis]);
  kernel.reaches(std::max(element_count(shape), reach_of(image).last - reach_of(image).first));

  // Columns that are not resampled are part of the image's address.
  const AxisTaps first_column{.positions = {Expr::constant(0, DType::i64)}};
  write_taps(kernel, "Down", {shape, runs}, walk.down(), compute_type(image.dtype));
  write_taps(kernel, "Across", {shape, runs}, walk.across().is_identity ? first_column : walk.across(),
             compute_type(image.dtype));
  ExprWriter source{kernel, "Image", {shape, runs}};
  source.address(walk.resampling.input);
  source.finish();
  kernel.continue_with(merged);
  const Dims& merged_shape = merged.problem.shape;
  ExprWriter outputs{
      kernel, "Outputs", {merged_shape, {walk.rows, 1, merged_shape.size() - walk.rows - 1}, strip.width}};
  outputs.stay_inside();
  outputs.all_outputs();
  outputs.finish();
  const int64_t warps = run_count * ceil_div(vectors, warp_size);
  return kernel.finish({ceil_div(warps, resample_threads / warp_size), resample_threads});
}

/// A longer run shares more lines and more index arithmetic, but leaves fewer threads, each with more loads to wait
/// for.
double resample_seconds(const Gpu& gpu, const Problem& problem, const Walk& walk, Strip strip) {
  // On an H100.
  constexpr double instructions_per_index_function = 5;
  constexpr double thread_instructions = 100;
  constexpr double row_instructions = 15;
  constexpr double issue_efficiency = 0.6;
  constexpr double line_latency = 0.2e-6;
  constexpr double resident_threads = 768;
  const auto finding = [](const AxisTaps& taps) {
    return instructions_per_index_function * (function_count(taps.positions) + function_count(taps.weights));
  };
  const Dims& shape = problem.shape;
  const auto rows = static_cast<double>(ceil_div(shape[walk.rows], ceil_div(shape[walk.rows], strip.rows)));
  const auto row_taps = static_cast<double>(walk.down().positions.size());
  const auto image_rows = static_cast<double>(problem.inputs[walk.resampling.input].shape[walk.down().image_axis]);
  const double new_lines = std::min(row_taps, image_rows / static_cast<double>(shape[walk.rows]));
  const int pixels = walk.has_vector_loads ? 1 : strip.width;
  const double line =
      row_instructions + static_cast<double>(walk.across().positions.size()) * ((3 * pixels) + (2 * strip.width));
  const double row = row_instructions + (strip.width * (row_taps + function_count(output_values(walk.map))));
  const double instructions = thread_instructions + finding(walk.down()) + (pixels * finding(walk.across())) +
                              (row_taps * line) + (rows * (row + (new_lines * line)));
  const double threads = static_cast<double>(element_count(shape)) / strip.width / rows;
  const double waves = std::max(1.0, threads / (gpu.multiprocessors * resident_threads));
  const double serial = (3 * instructions / gpu.clock_rate) + (rows * new_lines * line_latency);
  return kernel_latency +
         overlapped({cost_of(problem).bytes / performance_of(gpu).bandwidth,
                     threads * instructions / performance_of(gpu).scalar_rate / issue_efficiency, waves * serial},
                    3);
}

}  // namespace

bool offer_resample(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  constexpr std::string_view name = "cuda.map/resample";
  constexpr std::size_t trials = 3;
  if (!(candidates.wanted.empty() || candidates.wanted.starts_with(name)) || element_count(problem.shape) == 0)
    return false;
  std::optional<Walk> found = walk_of(problem);
  if (!found) return false;
  const auto walk = std::make_shared<const Walk>(*std::move(found));
  std::vector<Candidate> all;
  for (int width = walk->widest; width >= 1; width /= 2) {
    for (const int64_t rows : {2, 4, 8, 16, 32}) {
      const Strip strip{rows, width};
      all.push_back({.name = formatted("{}{}x{}", name, rows, width),
                     .seconds = candidates.predict([&] { return resample_seconds(gpu, problem, *walk, strip); }),
                     .write = [walk, strip](const KernelSpec& spec) {
                       return KernelSequence{{resample_kernel(spec, *walk, strip)}};
                     }});
    }
  }
  if (candidates.wanted.empty()) keep_best(all, trials);
  for (Candidate& candidate : all) candidates.add(std::move(candidate));
  return true;
}

}  // namespace baton::cuda
