#include "cuda/routes/expr_writer.hpp"

#include <bit>
#include <numeric>

#include "backend/printer.hpp"
#include "core/lazy.hpp"
#include "cuda/routes/lanes.hpp"
#include "cuda/routes/quantising.hpp"
#include "problem/slots.hpp"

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

/// A standby splits a coordinate into this many axes. Only a problem with more axes that don't merge needs another
/// kernel. A Reduce has two such coordinates and repeats their code in each pass, so more would take seconds to
/// compile.
int standby_axes(const Problem& problem) { return problem.as<Reduce>() != nullptr ? 3 : 6; }

/// Whether `simplify` merges the axes of this coordinate, so that their number depends on the extents.
bool has_variable_rank(const Problem& problem, int coordinate) {
  const bool is_image = problem.as<Conv>() != nullptr || problem.as<Pool>() != nullptr;
  return !is_image && (coordinate == 0 || problem.as<Reduce>() != nullptr);
}

/// Mixes in all that `print` reads of an instruction, but for the text of a leaf.
void mix_instruction(Text& text, const Instruction& instruction, std::string_view function) {
  text.mix((static_cast<std::uint64_t>(instruction.op) << 8) | static_cast<std::uint64_t>(instruction.dtype));
  if (instruction.op == Op::constant) {
    text.mix(std::bit_cast<std::uint64_t>(instruction.value.real()));
    text.mix(instruction.value.integer());
  }
  for (const int argument : instruction.arguments) text.mix(argument);
  if (!function.empty()) text.mix(hash64(function));
}

bool is_leaf(Op op) { return op == Op::scalar || op == Op::index || op == Op::result || uses_input(op); }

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

ExprWriter::ExprWriter(KernelWriter& kernel, const Name& name, const IndexSpace& space)
    : kernel_(kernel), name_(name), space_(space), reads_by_column_(knows_last_stride()) {}

const std::vector<Text>& ExprWriter::indices_of(int coordinate) {
  std::vector<Text>& indices = indices_[coordinate];
  if (!indices.empty()) return indices;
  const int run = static_cast<int>(space_.runs[coordinate]);
  const auto last =
      static_cast<int>(std::accumulate(space_.runs.begin(), space_.runs.begin() + coordinate + 1, int64_t{0}));
  const bool is_padded = is_standby() && has_variable_rank(kernel_.spec().problem, coordinate);
  const int axes = is_padded ? std::max(run, standby_axes(kernel_.spec().problem)) : run;
  indices.reserve(axes);
  Text rest = kernel_.text("at[{}]", coordinate);
  for (int level = 0; level < axes - 1; ++level) {
    const int64_t extent = level < run ? space_.shape[last - 1 - level] : 1;
    const Text divisor = kernel_.divisor({to_string(name_), "_extent", coordinate, "_", level}, extent);
    indices.push_back(kernel_.text("divide({}, {}).remainder", rest, divisor));
    rest = kernel_.text("divide({}, {}).quotient", rest, divisor);
  }
  if (axes > 0) indices.push_back(std::move(rest));
  return indices;
}

Text ExprWriter::index_along(int axis) {
  int coordinate = 0;
  int64_t last = space_.runs[0];
  while (last <= axis) last += space_.runs[++coordinate];
  return indices_of(coordinate)[last - 1 - axis];
}

Text ExprWriter::address_of(int slot, const Operand& operand) {
  note_reach(kernel_, operand);
  Text offset = kernel_.text("0");
  for (int coordinate = 0, first = 0; coordinate < space_.runs.size(); first += space_.runs[coordinate++]) {
    const int last = first + static_cast<int>(space_.runs[coordinate]);
    const auto add = [&](const Text& index, int level, int64_t stride) {
      const bool is_last_axis = coordinate == space_.runs.size() - 1 && level == 0;
      const bool is_known = !is_standby() || (is_last_axis && knows_last_stride());
      if (is_known && stride == 0) return;
      if (is_known && stride == 1 && is_last_axis) {
        offset += kernel_.text(" + {}", index);
      } else {
        offset +=
            kernel_.text(" + {} * {}", index, kernel_.size({"stride", slot, "_", coordinate, "_", level}, stride));
      }
    };
    const std::optional<int64_t> merged = merged_stride(operand, first, last);
    // A constant such as a bias is broadcast at every size, and a vectorised epilogue gains from knowing it.
    if (merged == 0 && operand.constant && knows_last_stride()) continue;
    if (merged && !is_standby()) {
      add(kernel_.text("at[{}]", coordinate), 0, *merged);
      continue;
    }
    const std::vector<Text>& indices = indices_of(coordinate);
    for (int level = 0; level < std::ssize(indices); ++level) {
      add(indices[level], level, level < last - first ? operand.strides[last - 1 - level] : 0);
    }
  }
  const Text base = kernel_.pointer({"operand", slot}, operand.dtype, kernel_.spec().places[slot]);
  return kernel_.text("{} + ({})", base, offset);
}

Text ExprWriter::lane_stride(int slot, const Operand& operand) {
  if (space_.width == 1 || operand.strides.back() == 1) return kernel_.text("1");
  return kernel_.size({"lane_stride", slot}, operand.strides.back());
}

Text ExprWriter::read_leaf(int input, bool is_real) {
  const Operand& operand = kernel_.spec().problem.inputs[input];
  const bool is_supplied = supplied_ == input;
  const bool is_broadcast = !is_supplied && knows_last_stride() && operand.strides.back() == 0;
  const Text member = is_supplied ? kernel_.text("supplied") : kernel_.text("input{}", input);
  if (std::ranges::count(read_inputs_, input) == 0) {
    read_inputs_.push_back(input);
    reads_by_column_ &=
        is_supplied || (merged_stride(operand, 0, operand.rank() - 1) == 0 && (operand.constant || !is_standby()));
    const Text pack = kernel_.text("Pack<{}, {}>", operand.dtype, is_broadcast ? "1" : "width");
    members_ += kernel_.text(" {} {};", pack, member);
    if (!is_supplied) {
      const Text address = address_of(input, operand);
      reads_ += kernel_.text("    inputs.{} = {}::load<{}>({}, {}, lanes(count));\n", member, pack,
                             is_broadcast || is_vector(operand, space_.width), address, lane_stride(input, operand));
    }
  }
  if (is_real) return kernel_.text("inputs.{}.real({})", member, is_broadcast ? "0" : "lane");
  return kernel_.text("inputs.{}[{}]", member, is_broadcast ? "0" : "lane");
}

bool ExprWriter::is_in_range(const Instruction& index, int64_t extent) const {
  if (!stays_inside_ || is_standby()) return false;
  if (index.op == Op::constant) return index.value.integer() >= 0 && index.value.integer() < extent;
  if (index.op != Op::index) return false;
  return round_up(space_.shape[index.slot], index.slot == space_.shape.size() - 1 ? space_.width : 1) <= extent;
}

Text ExprWriter::load_leaf(const Listing& listing, int number, std::optional<int> axis_of_lanes, Text& declarations) {
  const Instruction& load = listing.instructions[number];
  const int input = load.slot;
  const std::span<const int> indices = load.arguments;
  const Operand& operand = kernel_.spec().problem.inputs[input];
  note_reach(kernel_, operand);
  const auto needs_check = [&](int axis) {
    return !is_in_range(listing.instructions[indices[axis]], operand.shape[axis]);
  };
  const auto extent = [&](int axis) { return kernel_.size({"load_extent", input, "_", axis}, operand.shape[axis]); };
  const auto stride = [&](int axis) { return kernel_.size({"load_stride", input, "_", axis}, operand.strides[axis]); };

  Text is_inside = kernel_.text("true");
  Text offset = kernel_.text("0");
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (axis == axis_of_lanes) continue;
    if (needs_check(axis)) is_inside += kernel_.text(" && u64(v{}) < u64({})", indices[axis], extent(axis));
    offset += kernel_.text(" + Index(v{}) * {}", indices[axis], stride(axis));
  }
  const Text base = kernel_.pointer({"operand", input}, operand.dtype, kernel_.spec().places[input]);
  // The element is converted outside the condition, where that would make each load wait for the one before.
  if (!axis_of_lanes)
    return kernel_.text("({0} ? Pack<{1}, 1>::load({2} + ({3})) : Pack<{1}, 1>{{}})[0]", is_inside, operand.dtype, base,
                        offset);

  const int axis = *axis_of_lanes;
  if (operand.strides[axis] != 1) {
    declarations += kernel_.text("    StridedLanes<{}, width> vector{};\n", load.dtype, number);
    return kernel_.text("vector{}.gather<{}>(lane, {}, {} + ({}), v{}, {}, {})", number, needs_check(axis), is_inside,
                        base, offset, indices[axis], extent(axis), stride(axis));
  }
  declarations += kernel_.text("    Pack<{}, width> vector{};\n", load.dtype, number);
  Dims lanes_last = identity_axes(operand.rank());
  std::swap(lanes_last[axis], lanes_last.back());
  if (!needs_check(axis) && is_vector(with_axes(operand, lanes_last), space_.width)) {
    return kernel_.text("vector{}.gather_aligned(lane, {}, {} + ({} + Index(v{})))", number, is_inside, base, offset,
                        indices[axis]);
  }
  return kernel_.text("vector{}.gather(lane, {}, {} + ({}), v{}, {})", number, is_inside, base, offset, indices[axis],
                      extent(axis));
}

Text ExprWriter::leaf_text(const Instruction& instruction) {
  const int slot = instruction.slot;
  switch (instruction.op) {
    case Op::scalar: return kernel_.scalar(slot, instruction.dtype);
    case Op::index: return kernel_.text("{}{}", index_along(slot), slot == space_.shape.size() - 1 ? " + lane" : "");
    case Op::read: return read_leaf(slot, instruction.dtype != kernel_.spec().problem.inputs[slot].dtype);
    default:
      if (has_lane_results_) return kernel_.text("results.result{}[lane]", slot);
      if (kernel_.spec().problem.as<Reduce>() != nullptr) return kernel_.text("results.result{}", slot);
      // Only the cell of a Recurrence has several results, and it has one lane.
      return slot > 0 ? kernel_.text("results[{}]", slot) : kernel_.text("results[lane]");
  }
}

Text ExprWriter::lane_loop(std::span<const Expr> roots, std::span<const DType> stored) {
  Listing listing = flatten(roots);
  std::optional<LanePatterns> patterns;
  if (space_.width > 1 && !is_standby() && contains(roots, Op::load))
    patterns.emplace(kernel_.spec().problem, listing, space_.shape.size() - 1);

  std::vector<std::string_view> functions;
  if (may_gain_from_fast_math(listing)) use_fast_math(listing, functions, kernel_.fast_math());
  simplify_quantising(listing, functions);
  Text packs;
  for (int root = 0; root < std::ssize(stored); ++root) {
    const bool saturates = leave_saturating_to_store(listing, functions, root, stored[root]);
    packs += kernel_.text("    const auto pack{0} = Pack<{1}, width>::{2}(root{0});\n", root, stored[root],
                          saturates ? "saturated" : "of");
  }

  // Leaves declare arguments, so they are written even where nothing is printed.
  Text declarations;
  Text body;
  std::vector<Text> leaves;
  for (std::size_t number = 0; number < listing.instructions.size(); ++number) {
    const Instruction& instruction = listing.instructions[number];
    mix_instruction(body, instruction, functions.empty() ? "" : functions[number]);
    if (!is_leaf(instruction.op)) continue;
    const bool is_load = instruction.op == Op::load;
    const auto axis = patterns && is_load ? patterns->axis_of_lanes(instruction) : std::nullopt;
    Text leaf = is_load ? load_leaf(listing, static_cast<int>(number), axis, declarations) : leaf_text(instruction);
    body.mix(leaf.hash());
    if (kernel_.spec().prints) leaves.push_back(std::move(leaf));
  }
  if (kernel_.spec().prints) {
    auto next = leaves.begin();
    const auto print_leaf = [&](const Instruction&, std::span<const std::string>) { return to_string(*next++); };
    body.append_unhashed(joined(print(listing, dialect(), print_leaf, functions).statements, "\n      "));
  }

  for (std::size_t root = 0; root < roots.size(); ++root) {
    const DType dtype = compute_type(listing.instructions[listing.roots[root]].dtype);
    declarations += kernel_.text("    Lanes<{}, width> root{};\n", dtype, root);
    body += kernel_.text("\n      root{}[lane] = v{};", root, listing.roots[root]);
  }
  return kernel_.text("{}#pragma unroll\n    for (int lane = 0; lane < width; ++lane) {{\n      {}\n    }}\n{}",
                      declarations, body, packs);
}

void ExprWriter::value(const Name& function, const Expr& value) {
  functions_ += kernel_.text(
      "  static auto {}(const Arguments& args, Point at, const Inputs& inputs, const auto& results) {{\n"
      "{}    return root0;\n  }}\n",
      function, lane_loop({&value, 1}));
}

void ExprWriter::values(const Name& function, std::span<const Expr> values) {
  Text roots;
  for (std::size_t root = 0; root < values.size(); ++root) roots += kernel_.text("root{}, ", root);
  functions_ += kernel_.text(
      "  static auto {}(const Arguments& args, Point at, const Inputs& inputs, const auto& results) {{\n"
      "{}    return Lanes<decltype(root0), {}>{{{{{}}}}};\n  }}\n",
      function, lane_loop(values), values.size(), roots);
}

void ExprWriter::packed_value(const Name& function, const Output& output) {
  functions_ += kernel_.text(
      "  static auto {}(const Arguments& args, Point at, const Inputs& inputs, const auto& results) {{\n"
      "{}    return pack0;\n  }}\n",
      function, lane_loop({&output.value, 1}, {&output.operand.dtype, 1}));
}

void ExprWriter::outputs(const std::vector<int>& numbers) {
  const Problem& problem = kernel_.spec().problem;
  std::vector<Expr> roots;
  std::vector<DType> dtypes;
  Text members;
  Text packs;
  Text stores;
  for (const int number : numbers) {
    const Operand& operand = problem.outputs[number].operand;
    const int slot = static_cast<int>(problem.inputs.size()) + number;
    members += kernel_.text(" Pack<{}, width> output{};", operand.dtype, number);
    packs += kernel_.text("pack{}, ", roots.size());
    stores += kernel_.text("    values.output{0}.store<{1}>(output{0}(args, at), {2}, lanes(count));\n", number,
                           is_vector(operand, space_.width), lane_stride(slot, operand));
    functions_ += kernel_.text("  static auto output{}(const Arguments& args, Point at) {{ return {}; }}\n", number,
                               address_of(slot, operand));
    roots.push_back(problem.outputs[number].value);
    dtypes.push_back(operand.dtype);
  }
  functions_ += kernel_.text(
      "  static constexpr bool has_outputs = {};\n  struct Values {{{} }};\n"
      "  static Values evaluate(const Arguments& args, Point at, const Inputs& inputs, const auto& results) {{\n"
      "{}    return {{{}}};\n  }}\n"
      "  static void write(const Arguments& args, Point at, Index count, const Values& values) {{\n{}  }}\n",
      !numbers.empty(), members, lane_loop(roots, dtypes), packs, stores);
}

void ExprWriter::all_outputs() {
  std::vector<int> numbers(kernel_.spec().problem.outputs.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  outputs(numbers);
}

void ExprWriter::address(int input) {
  functions_ += kernel_.text("  static auto address(const Arguments& args, Point at) {{ return {}; }}\n",
                             address_of(input, kernel_.spec().problem.inputs[input]));
}

void ExprWriter::finish() {
  const bool is_ragged = space_.shape.back() % space_.width != 0;
  kernel_.code(
      kernel_.text("struct {} {{\n  static constexpr int width = {};\n  static constexpr bool reads_by_column = {};\n"
                   "  static Index lanes(Index count) {{ return {}; }}\n  struct Inputs {{{} }};\n"
                   "  static Inputs read(const Arguments& args, Point at, Index count) {{\n    Inputs inputs{{}};\n{}"
                   "    return inputs;\n  }}\n{}}};\n",
                   name_, space_.width, reads_by_column_, is_ragged ? "count" : "width", members_, reads_, functions_));
}

void write_source(KernelWriter& kernel, const Name& name, const Source& source, const Dims& runs, int width) {
  ExprWriter writer{kernel, name, {source.shape, runs, width}};
  writer.value("value", source.value);
  writer.finish();
}

}  // namespace baton::cuda
