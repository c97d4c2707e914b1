// The variant of kernels/concat.cu, for a Map that is a concatenation and nothing else. The general kernel would test,
// address and convert every part for every element.
#include "core/arithmetic.hpp"
#include "cuda/routes/expr_writer.hpp"
#include "cuda/routes/own.hpp"

namespace baton::cuda {
namespace {

constexpr int concat_threads = 256;
constexpr int64_t threads_in_wave = 1536;  // For each multiprocessor.
/// In a shorter part that is not aligned, too many vectors lie near an end.
constexpr int64_t least_spliced_vectors = 16;

/// An operand as a matrix, whose rows hold the concatenated axis and all the axes within it.
std::optional<Operand> as_matrix(const Operand& operand, int axis) {
  const int64_t rows = element_count(operand.shape.slice(0, axis));
  const int64_t columns = element_count(operand.shape.slice(axis, operand.rank()));
  const std::optional<int64_t> pitch = merged_stride(operand, 0, axis);
  if (!pitch || (columns > 1 && merged_stride(operand, axis, operand.rank()) != 1)) return std::nullopt;
  return viewed(operand, {{rows, columns}, {*pitch, 1}});
}

struct Concatenation {
  struct Part {
    int input;
    std::optional<int> start;  ///< The scalar that holds its first position along the axis. The first part has none.
    Operand matrix;
  };

  int axis = 0;
  std::vector<Part> parts;  ///< The last comes first.
};

/// Whether `position` is `index(axis) - scalar`.
bool is_shifted_index(const Expr& position) {
  return position.op() == Op::subtract && position.arguments()[0].op() == Op::index &&
         position.arguments()[1].op() == Op::scalar;
}

/// The part that `load` reads, if it is at the Map's own indices, but for `position` along `axis`.
std::optional<Concatenation::Part> part_of(const Problem& problem, const Expr& load, int axis, const Expr* position) {
  if (load.op() != Op::load || load.dtype() != problem.outputs.front().operand.dtype) return std::nullopt;
  Dims own_axes = Dims::filled(problem.shape.size(), -1);
  for (int along = 0; along < std::ssize(load.arguments()); ++along) {
    const Expr& index = load.arguments()[along];
    const bool is_shifted = position != nullptr && flatten(std::array{index, *position}).roots == std::vector{2, 2};
    if (!is_shifted && (index.op() != Op::index || (position != nullptr && index.slot() == axis))) return std::nullopt;
    own_axes[is_shifted ? axis : index.slot()] = along;
  }
  if (std::ssize(load.arguments()) != own_axes.size() || std::ranges::count(own_axes, -1) > 0) return std::nullopt;
  const Operand operand = with_axes(problem.inputs[load.slot()], own_axes);
  Dims shape = operand.shape;
  shape[axis] = problem.shape[axis];
  const std::optional<Operand> matrix = as_matrix(operand, axis);
  if (shape != problem.shape || !matrix) return std::nullopt;
  return {{load.slot(), position != nullptr ? std::optional{position->arguments()[1].slot()} : std::nullopt, *matrix}};
}

/// Matches what `lower::Concat` makes: `select(position < 0, the earlier parts, load(part at position))`.
std::optional<Concatenation> concatenation_of(const Problem& problem) {
  if (problem.outputs.size() != 1) return std::nullopt;
  Concatenation found;
  Expr value = problem.outputs.front().value;
  while (value.op() == Op::select && value.arguments()[0].op() == Op::less) {
    const Expr& position = value.arguments()[0].arguments()[0];
    const Expr& bound = value.arguments()[0].arguments()[1];
    if (!is_shifted_index(position) || bound.op() != Op::constant || bound.term().value.integer() != 0)
      return std::nullopt;
    const int axis = position.arguments()[0].slot();
    const auto part = part_of(problem, value.arguments()[2], axis, &position);
    if (!part || (!found.parts.empty() && axis != found.axis)) return std::nullopt;
    found.axis = axis;
    found.parts.push_back(*part);
    value = Expr{value.arguments()[1]};
  }
  const auto first = found.parts.empty() ? std::nullopt : part_of(problem, value, found.axis, nullptr);
  if (!first || !as_matrix(problem.outputs.front().operand, found.axis)) return std::nullopt;
  found.parts.push_back(*first);
  return found;
}

Kernel concat_kernel(const KernelSpec& spec) {
  const auto [axis, parts] = concatenation_of(spec.problem).value();
  const Operand output = as_matrix(spec.problem.outputs.front().operand, axis).value();
  const bool is_dense = output.shape[0] == 1 || output.strides[0] == output.shape[1];
  const int widest = full_alignment / size_of(output.dtype);
  int width = (is_dense ? output.alignment >= full_alignment : is_vector(output, widest)) ? widest : 1;
  if (output.shape[1] < least_spliced_vectors * widest * std::ssize(parts)) {
    for (const Concatenation::Part& part : parts)
      width = std::min(width, vector_width(part.matrix, part.matrix.shape[1]));
  }
  const bool is_one_wave = element_count(output.shape) / width <= spec.gpu.multiprocessors * threads_in_wave;
  const int vectors = is_one_wave ? 1 : width == widest ? 2 : 4;
  const int64_t padded_columns = is_dense ? output.shape[1] : round_up(output.shape[1], width);

  KernelWriter kernel{spec, "concat"};
  kernel.type("Element", output.dtype);
  kernel.setting("threads", concat_threads);
  kernel.setting("vectors", vectors);
  kernel.setting("width", width);
  kernel.size("rows", output.shape[0]);
  kernel.size("columns", output.shape[1]);
  kernel.size("pitch", output.strides[0]);
  kernel.divisor("padded_columns", padded_columns);
  kernel.size("end", output.shape[0] * padded_columns);
  kernel.pointer("output", output.dtype, spec.places.back());
  kernel.reaches(reach_of(output).last - reach_of(output).first);
  const Text inner = kernel.size("inner", output.shape[1] / spec.problem.shape[axis]);
  Text choices;
  Text end = kernel.text("args.columns");
  for (int number = 0; number < std::ssize(parts); ++number) {
    const auto& [input, start, matrix] = parts[number];
    kernel.reaches(reach_of(matrix).last - reach_of(matrix).first);
    const Text first =
        start ? kernel.text("Index({}) * {}", kernel.scalar(*start, DType::i64), inner) : kernel.text("0");
    const Text address = kernel.pointer({"part", number}, matrix.dtype, spec.places[input]);
    const Text pitch = kernel.size({"pitch", number}, matrix.strides[0]);
    const Text columns = kernel.size({"columns", number}, matrix.shape[1]);
    choices +=
        kernel.text("  consider({0}, {1}, {2}, smaller({3}, {4} - {2}));\n", address, pitch, first, columns, end);
    end = first;
  }
  kernel.code(kernel.text("void for_each_part(const Arguments& args, const auto& consider) {{\n{}}}\n", choices));
  return kernel.finish({ceil_div(output.shape[0] * padded_columns, width * concat_threads * vectors), concat_threads});
}

}  // namespace

bool offer_concat(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  if (element_count(problem.shape) == 0 || !concatenation_of(problem)) return false;
  candidates.add({.name = "cuda.map/concat",
                  .seconds = candidates.predict([&] { return streaming_seconds(gpu, problem); }),
                  .write = [](const KernelSpec& spec) { return KernelSequence{{concat_kernel(spec)}}; }});
  return true;
}

}  // namespace baton::cuda
