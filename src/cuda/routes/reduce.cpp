#include "cuda/routes/reduce.hpp"

#include <bit>

#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"

namespace baton::cuda {
namespace {

constexpr int max_team = 1024;
constexpr int max_kept_vectors = 8;
constexpr int max_cluster = 8;
constexpr int cluster_team = 512;
constexpr int vectors_in_flight = 4;
constexpr int standby_vectors_in_flight = 2;  // A first answer waits for the standby to compile.
constexpr int interleaved_threads = 512;
constexpr int least_vectors_in_slice = 16;  // For each thread.

// So few rows, such as a decoder's logits, leave the GPU so idle that much shorter slices pay.
constexpr int most_lone_rows = 8;
constexpr int least_vectors_in_lone_slice = 2;

// The rows in a block where rows are few. With 8, and not 32, EfficientNet-B0's global pools are faster on an H200.
constexpr int fewest_side_by_side = 8;

// On an H200: a thread's instructions for starting and merging, and the latency of each round of loads after its first.
constexpr double thread_instructions = 60;
constexpr double round_latency = 0.35e-6;

/// How rows are assigned to teams of threads. See kernels/reduce.cu.
struct Teams {
  int64_t rows = 0;
  int64_t columns = 0;
  int width = 1;
  bool interleaved = false;
  int threads = 0;
  int team = 1;
  int kept_vectors = 0;
  int64_t slices = 1;
  int cluster = 1;  ///< Either 1, or the count of slices.
  int64_t slice_columns = 0;

  bool is_sliced() const { return slices > cluster; }  ///< Over several launches.
  int64_t groups() const { return ceil_div(rows, threads / team); }
};

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(count, 1, most)));
}

/// Slicing a row adds launches, so each slice must have enough work to pay for them.
bool is_worth_slicing(int64_t vectors, int team, int least_vectors = least_vectors_in_slice) {
  return vectors >= int64_t{4} * team * least_vectors;
}

/// The input whose layout decides the thread mapping: the first that varies within a row and between rows, or else the
/// first that varies within a row.
const Operand* leading_input(const Problem& problem, int kept) {
  const Operand* leading = nullptr;
  for (const Operand& input : problem.inputs) {
    if (input.shape != problem.shape || input.strides.back() == 0) continue;
    if (input.strides[kept - 1] != 0) return &input;
    if (leading == nullptr) leading = &input;
  }
  return leading;
}

/// The blocks of a cluster that should share each of a few long rows, or 1. A cluster saves the launches of other
/// slices, but it has few multiprocessors. So its row must fit its registers, unless the rows together fill the GPU.
int cluster_for(const Gpu& gpu, int64_t rows, int64_t vectors) {
  if (gpu.compiled_version < least_cluster_version || 2 * rows > gpu.multiprocessors) return 1;
  const int64_t useful = std::min(2 * gpu.multiprocessors / rows, vectors / (2 * cluster_team));
  if (useful < 4) return 1;
  const int cluster = useful >= max_cluster ? max_cluster : 4;
  const bool fits_registers = vectors <= int64_t{cluster} * max_team * max_kept_vectors;
  return fits_registers || 2 * rows * cluster >= gpu.multiprocessors - rows ? cluster : 1;
}

Teams teams_for(const Gpu& gpu, const Problem& problem, const Reduce& reduce, Form form) {
  const int kept = problem.shape.size() - reduce.axes;
  Teams teams{.rows = element_count(problem.shape.slice(0, kept)), .columns = reduce.row_length(problem.shape)};
  if (form == Form::standby) {
    teams.threads = teams.team = 128;
    teams.slice_columns = teams.columns;
    return teams;
  }
  if (const Operand* input = leading_input(problem, kept)) {
    const int64_t row_stride = std::abs(input->strides[kept - 1]);
    teams.interleaved = row_stride != 0 && row_stride < std::abs(input->strides.back());
    teams.width = vector_width(*input, reduce.axes > 1 ? problem.shape.back() : 0);
  }
  // A gather loads each lane by itself, and wide vectors would leave a warp's loads far apart.
  if (contains(all_values(problem), Op::load)) teams.width = std::min(teams.width, 2);
  const int64_t vectors = ceil_div(teams.columns, teams.width);

  // A thread takes several vectors only where there are threads enough to fill the GPU.
  const bool is_large = teams.rows * vectors > int64_t{gpu.multiprocessors} * 2048;
  const int64_t wanted = ceil_div(vectors, is_large || teams.interleaved ? 4 : 2);
  if (teams.interleaved) {
    // A few rows that are too short to slice would leave most multiprocessors idle, so a block takes fewer of them.
    constexpr int usual_team = interleaved_threads / warp_size;
    const bool is_sparse = wanted > usual_team && !is_worth_slicing(vectors, usual_team) &&
                           teams.rows <= int64_t{gpu.multiprocessors} * fewest_side_by_side;
    const int side_by_side = power_of_two_for(teams.rows, is_sparse ? fewest_side_by_side : warp_size);
    teams.team = power_of_two_for(wanted, (is_sparse ? max_team : interleaved_threads) / side_by_side);
    teams.threads = std::max(side_by_side * teams.team, 128);
  } else {
    teams.slices = teams.cluster =
        reduce.reductions.empty() || teams.rows == 0 ? 1 : cluster_for(gpu, teams.rows, vectors);
    const bool has_short_slices = teams.cluster > 1 && vectors <= teams.slices * cluster_team * max_kept_vectors;
    teams.team = has_short_slices ? cluster_team : power_of_two_for(wanted, max_team);
    teams.threads = std::max(teams.team, 128);
  }

  const bool is_lone = !teams.interleaved && teams.rows <= most_lone_rows;
  const int least_vectors = is_lone ? least_vectors_in_lone_slice : least_vectors_in_slice;
  if (teams.cluster == 1 && is_worth_slicing(vectors, teams.team, least_vectors)) {
    const int64_t least_slice = int64_t{teams.team} * least_vectors;
    teams.slices = std::clamp<int64_t>(2 * gpu.multiprocessors / teams.groups(), 1, vectors / least_slice);
  }
  teams.slice_columns = ceil_div(vectors, teams.slices) * teams.width;
  const int64_t each = ceil_div(vectors, teams.team * teams.cluster);
  const bool fits_registers = each * std::ssize(problem.inputs) <= max_kept_vectors * (teams.threads > 512 ? 1 : 3);
  if (!teams.is_sliced() && each <= max_kept_vectors && fits_registers) {
    teams.kept_vectors = static_cast<int>(each);
  }
  return teams;
}

void write_passes(KernelWriter& kernel, const Reduce& reduce, VectorsSpan span) {
  constexpr std::array states{"Sum", "Max", "Min", "ArgMax"};
  Text members;
  Text passes;
  for (std::size_t pass = 0; pass < reduce.reductions.size(); ++pass) {
    const Reduction& reduction = reduce.reductions[pass];
    members += span == VectorsSpan::rows ? kernel.text(" Lanes<{}, Elements::width> result{};", reduction.dtype(), pass)
                                         : kernel.text(" {} result{};", reduction.dtype(), pass);
    passes += kernel.text(
        "template <> struct Pass<{0}> {{\n  using State = reduction::{1}<{2}>;\n"
        "  static auto& result(Results& results) {{ return results.result{0}; }}\n"
        "  static auto terms(const auto&... values) {{ return Elements::terms{0}(values...); }}\n}};\n",
        pass, states[static_cast<int>(reduction.combine)], compute_type(reduction.value.dtype()));
  }
  kernel.code(kernel.text("#include \"reductions.cuh\"\nstruct Results {{{} }};\ntemplate <int> struct Pass;\n{}",
                          members, passes));
}

/// Whether the output has a value for each element, as a softmax does, and not one for each row. Where a row has one
/// element the shapes can't tell, but the answer must be the same as for longer rows.
bool is_elementwise(const Problem& problem, const Reduce& reduce, const Output& output) {
  if (reduce.row_length(problem.shape) != 1) return output.operand.shape == problem.shape;
  return contains(output.value, Op::read) || !is_pointwise(output.value);
}

/// Interleaved teams load one element at a time, in each pass.
double teams_seconds(const Gpu& gpu, const Problem& problem) {
  constexpr double instructions_per_load = 12;
  const auto& reduce = std::get<Reduce>(problem.kind);
  const double streaming = streaming_seconds(gpu, problem);
  if (element_count(problem.shape) == 0 || !teams_for(gpu, problem, reduce, Form::general).interleaved)
    return streaming;
  const auto loads = static_cast<double>(element_count(problem.shape) * std::ssize(reduce.reductions));
  return streaming + reduce_overhead_seconds(gpu, problem) +
         (loads * instructions_per_load / performance_of(gpu).scalar_rate);
}

}  // namespace

void write_reductions(KernelWriter& kernel, const Problem& problem, const IndexSpace& space, VectorsSpan span) {
  const auto& reduce = std::get<Reduce>(problem.kind);
  std::vector<int> full;
  std::vector<int> reduced;
  for (int number = 0; number < problem.outputs.size(); ++number) {
    (is_elementwise(problem, reduce, problem.outputs[number]) ? full : reduced).push_back(number);
  }
  const bool spans_rows = span == VectorsSpan::rows;
  ExprWriter elements{kernel, "Elements", space};
  if (spans_rows) elements.index_results_by_lane();
  for (std::size_t pass = 0; pass < reduce.reductions.size(); ++pass) {
    elements.value({"terms", static_cast<int>(pass)}, reduce.reductions[pass].value);
  }
  elements.outputs(full);
  elements.finish();
  ExprWriter totals{kernel, "Totals", {space.shape, space.runs, spans_rows ? space.width : 1}};
  if (spans_rows) totals.index_results_by_lane();
  totals.outputs(reduced);
  totals.finish();
  write_passes(kernel, reduce, span);
}

void add_reduce(KernelSequence& sequence, const KernelSpec& spec) {
  const auto& reduce = std::get<Reduce>(spec.problem.kind);
  const Teams teams = teams_for(spec.gpu, spec.problem, reduce, spec.form);
  const int reductions = static_cast<int>(reduce.reductions.size());
  const bool is_sliced = teams.is_sliced();

  const Location states =
      sequence.workspace.reserve(is_sliced ? reductions * teams.rows * teams.slices * reduction_state_bytes : 0);
  for (int launch = is_sliced ? 0 : reductions; launch <= reductions; ++launch) {
    KernelWriter kernel{spec, "reduce"};
    kernel.setting("threads", teams.threads);
    kernel.setting("team", teams.team);
    kernel.setting("interleaved", teams.interleaved);
    kernel.setting("vectors_in_flight", spec.form == Form::standby ? standby_vectors_in_flight : vectors_in_flight);
    kernel.setting("kept_vectors", teams.kept_vectors);
    kernel.setting("reductions", reductions);
    kernel.setting("is_sliced", is_sliced);
    kernel.setting("cluster", teams.cluster);
    kernel.setting("launch", launch);
    kernel.size("rows", teams.rows);
    kernel.size("columns", teams.columns);
    kernel.size("slices", teams.slices);
    kernel.size("slice_columns", teams.slice_columns);
    kernel.pointer("states", DType::u8, states);
    const Dims& shape = spec.problem.shape;
    write_reductions(kernel, spec.problem, {shape, {shape.size() - reduce.axes, reduce.axes}, teams.width},
                     VectorsSpan::elements);
    sequence.kernels.push_back(kernel.finish({.blocks = teams.groups() * teams.slices,
                                              .threads = teams.threads,
                                              .cluster = teams.cluster,
                                              .shared_bytes = 2 * teams.threads * reduction_state_bytes}));
  }
}

KernelSequence reduce_kernels(const KernelSpec& spec) {
  KernelSequence sequence;
  add_reduce(sequence, spec);
  return sequence;
}

double reduce_overhead_seconds(const Gpu& gpu, const Problem& problem) {
  const Teams teams = teams_for(gpu, problem, std::get<Reduce>(problem.kind), Form::general);
  const int64_t round = int64_t{teams.team} * teams.width * std::max(teams.kept_vectors, vectors_in_flight);
  const auto threads = static_cast<double>(teams.groups() * teams.slices * teams.threads);
  return static_cast<double>(ceil_div(teams.slice_columns, round) - 1) * round_latency +
         threads * thread_instructions / performance_of(gpu).scalar_rate + (teams.slices > 1 ? kernel_latency : 0);
}

void offer_reduce(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const Candidate candidate{.name = "cuda.reduce/teams",
                            .seconds = candidates.predict([&] { return teams_seconds(gpu, problem); }),
                            .write = reduce_kernels};
  candidates.add_both_forms(candidate);
  candidates.add_standby(candidate);
  offer_reduce_columns(gpu, problem, candidates);
}

}  // namespace baton::cuda
