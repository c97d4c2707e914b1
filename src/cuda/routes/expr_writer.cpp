#include "cuda/routes/expr_writer.hpp"

#include <bit>
#include <numeric>

#include "backend/printer.hpp"
#include "core/lazy.hpp"
#include "cuda/routes/fast_math.hpp"

namespace baton::cuda {
namespace {

const Dialect& dialect() {
  return once([] {
    Dialect made{
        .function_prefix = "math::", .f32_from_bits = "__uint_as_float", .f64_from_bits = "__longlong_as_double"};
    std::ranges::transform(all_dtypes, made.type_names.begin(), type_name);
    return made;
  });
}

constexpr std::string_view parameters = "const Arguments& args, Point at";

void note_reach(KernelWriter& kernel, const Operand& operand) {
  const Reach reach = reach_of(operand);
  kernel.reaches(reach.last - reach.first);
}

}  // namespace

std::optional<int64_t> merged_stride(const Layout& layout, int first, int last) {
  std::optional<int64_t> stride;
  int64_t inner = 1;
  for (int axis = last - 1; axis >= first; --axis) {
    if (layout.shape[axis] == 1) continue;
    if (stride && layout.strides[axis] != *stride * inner) return std::nullopt;
    stride = stride.value_or(layout.strides[axis]);
    inner *= layout.shape[axis];
  }
  return stride.value_or(0);
}

bool is_vector(const Operand& operand, int width) {
  if (width == 1) return true;
  const int size = size_of(operand.dtype);
  const int alignment = std::min(width * size, full_alignment);
  return operand.strides.back() == 1 && operand.alignment >= alignment &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1,
                     [&](int64_t stride) { return stride * size % alignment == 0; });
}

int vector_width(const Operand& operand, int64_t multiple) {
  int width = full_alignment / size_of(operand.dtype);
  while (!is_vector(operand, width) || multiple % width != 0) width /= 2;
  return width;
}

ExprWriter::ExprWriter(KernelWriter& kernel, std::string name, const IndexSpace& space)
    : kernel_(kernel), name_(std::move(name)), space_(space) {}

std::string ExprWriter::axis_at(int axis) {
  int coordinate = 0;
  int first = 0;
  while (first + space_.runs[coordinate] <= axis) first += space_.runs[coordinate++];
  std::string text = formatted("at[{}]", coordinate);
  for (int inner = first + space_.runs[coordinate] - 1; inner > first && inner >= axis; --inner) {
    const std::string extent = kernel_.divisor(formatted("{}_extent{}", name_, inner), space_.shape[inner]);
    text = formatted("divide({}, {}).{}", text, extent, inner == axis ? "remainder" : "quotient");
  }
  return text;
}

std::string ExprWriter::address_of(int slot, const Operand& operand) {
  note_reach(kernel_, operand);
  std::string offset = "0";
  const auto add = [&](const std::string& index, int axis, int64_t stride) {
    if (stride == 0) return;
    const bool is_unit = stride == 1 && axis == operand.rank() - 1;
    offset +=
        formatted(" + {} * {}", index, is_unit ? "1" : kernel_.size(formatted("stride{}_{}", slot, axis), stride));
  };
  for (int coordinate = 0, first = 0; coordinate < space_.runs.size(); first += space_.runs[coordinate++]) {
    const int last = first + static_cast<int>(space_.runs[coordinate]);
    if (const std::optional<int64_t> stride = merged_stride(operand, first, last)) {
      add(formatted("at[{}]", coordinate), last - 1, *stride);
    } else {
      for (int axis = first; axis < last; ++axis) add(axis_at(axis), axis, operand.strides[axis]);
    }
  }
  const std::string base = kernel_.pointer(formatted("operand{}", slot), operand.dtype, kernel_.spec().places[slot]);
  return formatted("{} + ({})", base, offset);
}

std::string ExprWriter::lane_stride(int slot, const Operand& operand) {
  if (space_.width == 1 || operand.strides.back() == 1) return "1";
  return kernel_.size(formatted("lane_stride{}", slot), operand.strides.back());
}

std::string ExprWriter::read_leaf(int input) {
  const Operand& operand = kernel_.spec().problem.inputs[input];
  const bool is_supplied = supplied_ == input;
  const bool is_broadcast = !is_supplied && operand.strides.back() == 0;
  reads_by_column_ &= merged_stride(operand, 0, operand.rank() - 1) == 0;
  const std::string member = is_supplied ? "supplied" : formatted("input{}", input);
  const std::string pack = formatted("Pack<{}, {}>", type_name(operand.dtype), is_broadcast ? "1" : "width");
  if (members_.emplace(input, formatted("{} {};", pack, member)).second && !is_supplied) {
    reads_ += formatted("    inputs.{} = {}::load<{}>({}, {}, lanes(count));\n", member, pack,
                        is_broadcast || is_vector(operand, space_.width), address_of(input, operand),
                        lane_stride(input, operand));
  }
  return formatted("inputs.{}[{}]", member, is_broadcast ? "0" : "lane");
}

std::string ExprWriter::load_leaf(int input, std::span<const std::string> indices) {
  const Operand& operand = kernel_.spec().problem.inputs[input];
  note_reach(kernel_, operand);
  std::string is_inside = "true";
  std::string address = kernel_.pointer(formatted("operand{}", input), operand.dtype, kernel_.spec().places[input]);
  for (int axis = 0; axis < operand.rank(); ++axis) {
    is_inside += formatted(" && u64({}) < u64({})", indices[axis],
                           kernel_.size(formatted("load_extent{}_{}", input, axis), operand.shape[axis]));
    address += formatted(" + Index({}) * {}", indices[axis],
                         kernel_.size(formatted("load_stride{}_{}", input, axis), operand.strides[axis]));
  }
  return formatted("{} ? Pack<{}, 1>::load({})[0] : 0", is_inside, type_name(operand.dtype), address);
}

std::string ExprWriter::lane_loop(std::span<const Expr> roots) {
  const bool is_reduce = kernel_.spec().problem.as<Reduce>() != nullptr;
  const auto print_leaf = [&](const Instruction& leaf, std::span<const std::string> arguments) -> std::string {
    switch (leaf.op) {
      case Op::scalar: return kernel_.scalar(leaf.slot, leaf.dtype);
      case Op::index: return axis_at(leaf.slot) + (leaf.slot == space_.shape.size() - 1 ? " + lane" : "");
      case Op::read: return read_leaf(leaf.slot);
      case Op::load: return load_leaf(leaf.slot, arguments);
      default: return is_reduce ? formatted("results.result{}", leaf.slot) : "results[lane]";
    }
  };
  const Listing listing = flatten(roots);
  const auto fast_math = kernel_.uses_fast_math() ? fast_math_functions(listing) : std::vector<std::string_view>{};
  const PrintedCode code = print(listing, dialect(), print_leaf, fast_math);
  std::string text;
  std::string body = joined(code.statements, "\n      ");
  for (std::size_t root = 0; root < roots.size(); ++root) {
    text += formatted("    Lanes<{}, width> root{};\n", type_name(compute_type(roots[root].dtype())), root);
    body += formatted("\n      root{}[lane] = {};", root, code.roots[root]);
  }
  return formatted("{}#pragma unroll\n    for (int lane = 0; lane < width; ++lane) {{\n      {}\n    }}\n", text, body);
}

void ExprWriter::value(std::string_view function, const Expr& value) {
  functions_ +=
      formatted("  static auto {}({}, const Inputs& inputs, const auto& results) {{\n{}    return root0;\n  }}\n",
                function, parameters, lane_loop({&value, 1}));
}

void ExprWriter::outputs(const std::vector<int>& numbers) {
  const Problem& problem = kernel_.spec().problem;
  std::vector<Expr> roots;
  std::string members;
  std::string packs;
  std::string stores;
  for (const int number : numbers) {
    const Operand& operand = problem.outputs[number].operand;
    const int slot = static_cast<int>(problem.inputs.size()) + number;
    const std::string pack = formatted("Pack<{}, width>", type_name(operand.dtype));
    members += formatted(" {} output{};", pack, number);
    packs += formatted("{}::of(root{}), ", pack, roots.size());
    stores += formatted("    values.output{0}.store<{1}>(output{0}(args, at), {2}, lanes(count));\n", number,
                        is_vector(operand, space_.width), lane_stride(slot, operand));
    functions_ +=
        formatted("  static auto output{}({}) {{ return {}; }}\n", number, parameters, address_of(slot, operand));
    roots.push_back(problem.outputs[number].value);
  }
  functions_ += formatted(
      "  static constexpr bool has_outputs = {0};\n  struct Values {{{1} }};\n"
      "  static Values evaluate({2}, const Inputs& inputs, const auto& results) {{\n{3}    return {{{4}}};\n  }}\n"
      "  static void write({2}, Index count, const Values& values) {{\n{5}  }}\n",
      !numbers.empty(), members, parameters, lane_loop(roots), packs, stores);
}

void ExprWriter::all_outputs() {
  std::vector<int> numbers(kernel_.spec().problem.outputs.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  outputs(numbers);
}

void ExprWriter::address(int input) {
  functions_ += formatted("  static auto address({}) {{ return {}; }}\n", parameters,
                          address_of(input, kernel_.spec().problem.inputs[input]));
}

void ExprWriter::finish() {
  std::string members;
  for (const auto& [input, member] : members_) members += " " + member;
  const bool is_ragged = space_.shape.back() % space_.width != 0;
  kernel_.code(formatted(
      "struct {} {{\n  static constexpr int width = {};\n  static constexpr bool reads_by_column = {};\n"
      "  static Index lanes(Index count) {{ return {}; }}\n"
      "  struct Inputs {{{} }};\n  static Inputs read({}, Index count) {{\n    Inputs inputs{{}};\n{}"
      "    return inputs;\n  }}\n{}}};\n",
      name_, space_.width, reads_by_column_, is_ragged ? "count" : "width", members, parameters, reads_, functions_));
}

void write_source(KernelWriter& kernel, std::string name, const Source& source, const Dims& runs, int width) {
  ExprWriter writer{kernel, std::move(name), {source.shape, runs, width}};
  writer.value("value", source.value);
  writer.finish();
}

}  // namespace baton::cuda
