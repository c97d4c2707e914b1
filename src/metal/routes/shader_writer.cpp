#include "metal/routes/shader_writer.hpp"

#include "core/text.hpp"

namespace baton::metal {
namespace {

constexpr Dialect dialect{.type_names = {"", "float", "half", "BFloat16", "Float8E4M3", "Float8E5M2", "long", "int",
                                         "char", "uchar", "bool", "short", "ushort", "uint", "ulong"},
                          .function_prefix = "math::",
                          .f32_from_bits = "float_from_bits"};

constexpr std::array<std::string_view, all_dtypes.size()> stored_types{"",      "float", "half",   "ushort", "uchar",
                                                                       "uchar", "long",  "int",    "char",   "uchar",
                                                                       "uchar", "short", "ushort", "uint",   "ulong"};

// This leaves room for the sum of a few such numbers, and for a tile that hangs over the edge.
constexpr int64_t most_for_32_bits = int64_t{1} << 29;

std::vector<std::string> axis_names(int rank) {
  std::vector<std::string> names(rank);
  for (int axis = 0; axis < rank; ++axis) names[axis] = formatted("i{}", axis);
  return names;
}

std::string parameters(const Coordinates& coordinates) {
  std::string text = "thread const Operands& at";
  for (const Coordinate& coordinate : coordinates) text += formatted(", {} {}", coordinate.type, coordinate.name);
  return text;
}

std::string lines_of(const PrintedCode& code) {
  std::string text;
  for (const std::string& statement : code.statements) text += formatted("  {}\n", statement);
  return text;
}

std::vector<DType> result_types(const Problem& problem) {
  if (problem.as<Map>() != nullptr) return {};
  if (const auto* recurrence = problem.as<Recurrence>())
    return std::vector(recurrence->weights.shape[1] + problem.shape[0], result_type(problem));
  const auto* reduce = problem.as<Reduce>();
  if (reduce == nullptr) return {result_type(problem)};
  std::vector<DType> types(reduce->reductions.size());
  std::ranges::transform(reduce->reductions, types.begin(), &Reduction::dtype);
  return types;
}

/// The dtype in which vectors and tiles hold the problem's sources.
DType vector_dtype(const Problem& problem) {
  const DType dtype = sources_of(problem).front()->dtype();
  return dtype == DType::f16 || dtype == DType::bf16 ? dtype : compute_type(dtype);
}

}  // namespace

int64_t tile_bytes(const Problem& problem, int64_t rows, int64_t row_length) {
  constexpr int64_t padding_bytes = 16;
  return rows * (row_length * size_of(vector_dtype(problem)) + padding_bytes);
}

std::string_view value_type(DType dtype) { return dialect.type_name(compute_type(dtype)); }

ShaderWriter::ShaderWriter(const Problem& problem, Extents extents, int group_size, int simd_width)
    : problem_(problem),
      extents_(extents),
      operands_(problem.inputs),
      shader_{.group_size = group_size, .simd_width = simd_width} {
  for (const Output& output : problem.outputs) operands_.push_back(output.operand);
  shader_.words.resize(Shader::first_origin_word + operands_.size());
  largest_ = element_count(problem.shape);

  body_ = "struct Operands {\n  constant long* words;\n  device long* workspace;\n";
  for (int slot = 0; slot < std::ssize(operands_); ++slot) {
    const Reach reach = reach_of(operands_[slot]);
    largest_ = std::max(largest_, reach.last - reach.first);
    body_ += formatted("  device {}{}* operand{};\n", slot < problem.inputs.size() ? "const " : "",
                       stored_types[static_cast<int>(operands_[slot].dtype)], slot);
  }
  body_ += "};\nstruct Results {\n";
  const std::vector<DType> results = result_types(problem);
  for (std::size_t i = 0; i < results.size(); ++i) body_ += formatted("  {} result{};\n", value_type(results[i]), i);
  body_ += "};\n";
  if (!results.empty()) body_ += formatted("using Value = {};\n", value_type(results.front()));
  setting("group_size", group_size);
  setting("simd_width", simd_width);
}

void ShaderWriter::constant(std::string_view name, int64_t value) {
  body_ += formatted("enum : int {{ {} = {} }};\n", name, value);
}

void ShaderWriter::size(std::string_view name, int64_t value) {
  body_ += formatted("namespace size {{ inline Index {}(thread const Operands& at) {{ return {}; }} }}\n", name,
                     number(value));
}

void ShaderWriter::include(std::string_view file) { body_ += kernel_file(formatted("{}.metal", file)); }

std::string ShaderWriter::number(int64_t value) {
  largest_ = std::max(largest_, std::abs(value));
  if (extents_ == Extents::fixed) return formatted("Index({})", value);
  shader_.words.push_back(value);
  return formatted("Index(at.words[{}])", shader_.words.size() - 1);
}

std::string ShaderWriter::element(int slot, const Operand& operand, std::span<const std::string> indices) {
  std::vector<std::string> terms;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const int64_t stride = operand.strides[axis];
    // Strides turn to 0 or 1 when a free axis shrinks to 1. A general shader must serve that too, so it reads them all.
    if (extents_ == Extents::general || stride != 0)
      terms.push_back(formatted("{} * {}", indices[axis], number(stride)));
  }
  return formatted("at.operand{}[{}]", slot, terms.empty() ? "0" : joined(terms, " + "));
}

std::string ShaderWriter::guarded_load(int slot, std::span<const std::string> indices) {
  const Operand& input = operands_[slot];
  std::vector<LoadedAxis>& axes = loaded_axes_[slot];
  for (int axis = static_cast<int>(axes.size()); axis < input.rank(); ++axis)
    axes.push_back({number(input.shape[axis]), number(input.strides[axis])});
  std::string is_inside = "true";
  std::string offset = "0";
  for (int axis = 0; axis < input.rank(); ++axis) {
    is_inside += formatted(" && ulong({}) < ulong({})", indices[axis], axes[axis].extent);
    offset += formatted(" + Index({}) * {}", indices[axis], axes[axis].stride);
  }
  return formatted("{} ? Format<{}>::load(at.operand{}[{}]) : {}(0)", is_inside, dialect.type_name(input.dtype), slot,
                   offset, value_type(input.dtype));
}

std::string ShaderWriter::leaf(const Instruction& leaf, std::span<const std::string> arguments) {
  switch (leaf.op) {
    case Op::index: return formatted("i{}", leaf.slot);
    case Op::result: return formatted("results.result{}", leaf.slot);
    case Op::load: return guarded_load(leaf.slot, arguments);
    case Op::read: {
      const Operand& input = operands_[leaf.slot];
      return formatted("Format<{}>::load({})", dialect.type_name(input.dtype),
                       element(leaf.slot, input, axis_names(input.rank())));
    }
    default: {
      const int word = static_cast<int>(shader_.words.size());
      shader_.words.push_back(0);
      shader_.scalars.push_back({word, leaf.slot, leaf.dtype});
      if (is_floating(leaf.dtype)) return formatted("float_from_bits(uint(at.words[{}]))", word);
      return formatted("{}(at.words[{}])", value_type(leaf.dtype), word);
    }
  }
}

/// Defines `i0`, `i1` and so on.
std::string ShaderWriter::locate(const Dims& shape, const Coordinates& coordinates) {
  std::string text;
  int first = 0;
  for (const auto& [name, axes, type] : coordinates) {
    if (type != Coordinate{}.type) {
      for (int axis = 0; axis < axes; ++axis)
        text += formatted("  const Index i{} = {}.along[{}];\n", first + axis, name, axis);
      first += axes;
      continue;
    }
    for (int axis = first + axes - 1; axis > first; --axis) {
      const std::string extent = number(std::max<int64_t>(shape[axis], 1));
      text += formatted("  const Index i{0} = {1} % {2};\n  {1} /= {2};\n", axis, name, extent);
    }
    if (axes > 0) text += formatted("  const Index i{} = {};\n", first, name);
    first += axes;
  }
  return text;
}

std::string ShaderWriter::evaluate(const Expr& value, const Dims& shape, const Coordinates& coordinates) {
  const std::string indices = locate(shape, coordinates);
  const PrintedCode code = print(flatten({&value, 1}), dialect, std::bind_front(&ShaderWriter::leaf, this));
  return formatted("{{\n{}{}  return {};\n}}", indices, lines_of(code), code.roots.front());
}

Coordinate ShaderWriter::indices(std::string_view type, std::string_view name, const Dims& shape) {
  const Coordinates number{{"number", shape.size()}};
  body_ += formatted("using {0} = Indices<{1}>;\ninline {0} {2}_at({3}) {{\n{4}  return {0}{{{{{5}}}}};\n}}\n", type,
                     shape.size(), name, parameters(number), locate(shape, number), joined(axis_names(shape.size())));
  return {name, shape.size(), type};
}

void ShaderWriter::declare_vectors() {
  body_ += formatted("using ElementFormat = Format<{}>;\n", dialect.type_name(vector_dtype(problem_)));
  include("vectors");
}

void ShaderWriter::array(std::string_view name, int slot) {
  const DType dtype = operands_[slot].dtype;
  body_ += formatted(R"(struct {} {{
  using Format = ::Format<{}>;
  static device const {}* data(thread const Operands& at) {{ return at.operand{}; }}
}};
)",
                     name, dialect.type_name(dtype), stored_types[static_cast<int>(dtype)], slot);
}

void ShaderWriter::source(std::string_view name, const Source& source, const Coordinates& coordinates) {
  body_ += formatted("inline {} {}({}) {}\n", value_type(source.dtype()), name, parameters(coordinates),
                     evaluate(source.value, source.shape, coordinates));
}

void ShaderWriter::vector_source(std::string_view name, const Source& source, const Coordinates& coordinates,
                                 std::string_view along) {
  this->source(name, source, coordinates);
  int axis = 0;
  std::string arguments = "at";
  for (int first = 0; const Coordinate& coordinate : coordinates) {
    if (coordinate.name == along) axis = first;
    first += coordinate.axes;
    arguments += formatted(", {}{}", coordinate.name, coordinate.name == along ? " + i" : "");
  }

  body_ += formatted("inline Vector {}_vector({}) {{\n", name, parameters(coordinates));
  const std::optional<int> slot = plain_input(source);
  const bool has_packed_type =
      source.dtype() == vector_dtype(problem_) && (is_floating(source.dtype()) || source.dtype() == DType::i32);
  // Along an axis of one element no vector is ever whole. It counts as contiguous, so the shader stays the same.
  if (slot && has_packed_type && (operands_[*slot].strides[axis] == 1 || source.shape[axis] <= 1)) {
    body_ += locate(source.shape, coordinates);
    body_ += formatted("  return *(device const Vector*)&{};\n}}\n",
                       element(*slot, operands_[*slot], axis_names(source.shape.size())));
    return;
  }
  body_ += formatted(R"(  Vector vector;
  UNROLL for (int i = 0; i < vector_size; ++i) vector[i] = ElementFormat::store({}({}));
  return vector;
}}
)",
                     name, arguments);
}

void ShaderWriter::term(std::string_view name, const Expr& value, const Coordinates& coordinates) {
  body_ += formatted("struct {} {{\nusing Type = {};\nstatic Type element({}, Results results) {}\n}};\n", name,
                     value_type(value.dtype()), parameters(coordinates), evaluate(value, problem_.shape, coordinates));
}

void ShaderWriter::store(std::string_view name, const Dims& shape, const Coordinates& coordinates,
                         const std::function<bool(const Output&)>& is_stored) {
  std::vector<Expr> values;
  std::vector<int> slots;
  for (std::size_t i = 0; i < problem_.outputs.size(); ++i) {
    if (is_stored && !is_stored(problem_.outputs[i])) continue;
    values.push_back(problem_.outputs[i].value);
    slots.push_back(static_cast<int>(problem_.inputs.size() + i));
  }
  body_ += formatted("inline void {}({}, Results results) {{\n", name, parameters(coordinates));
  body_ += locate(shape, coordinates);
  const PrintedCode code = print(flatten(values), dialect, std::bind_front(&ShaderWriter::leaf, this));
  body_ += lines_of(code);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const Operand& output = operands_[slots[i]];
    body_ += formatted("  {} = Format<{}>::store({});\n", element(slots[i], output, axis_names(output.rank())),
                       dialect.type_name(output.dtype), code.roots[i]);
  }
  body_ += "}\n";
}

std::string ShaderWriter::entry_point() const {
  // Metal assumes that bindings don't alias, so an input that is overwritten is reached through its output's.
  std::vector<int> binding_of(operands_.size());
  for (int slot = 0; slot < std::ssize(operands_); ++slot) {
    binding_of[slot] = slot;
    const int output = slot - static_cast<int>(problem_.inputs.size());
    const int input = output < 0 ? -1 : problem_.outputs[output].overwrites;
    if (input >= 0 && operands_[input].dtype == operands_[slot].dtype) binding_of[input] = slot;
  }
  std::string buffers;
  std::string pointers;
  for (int slot = 0; slot < std::ssize(operands_); ++slot) {
    buffers +=
        formatted("    device {}{}* buffer{} [[buffer({})]],\n", slot < problem_.inputs.size() ? "const " : "",
                  stored_types[static_cast<int>(operands_[slot].dtype)], slot, Shader::first_operand_buffer + slot);
    pointers += formatted(", buffer{} + words[{}]", binding_of[slot], Shader::first_origin_word + binding_of[slot]);
  }
  return formatted(R"(kernel void {}(
    constant long* words [[buffer(0)]],
    device long* workspace [[buffer(1)]],
{}    threadgroup long* scratch [[threadgroup(0)]],
    uint3 group [[threadgroup_position_in_grid]],
    uint3 groups [[threadgroups_per_grid]],
    uint member [[thread_index_in_threadgroup]],
    uint simdgroup [[simdgroup_index_in_threadgroup]],
    uint lane [[thread_index_in_simdgroup]]) {{
  const Operands at{{words, workspace{}}};
  const Index number = Index(group.y) * Index(groups.x) + Index(group.x);
  const int thread_index = simd_width > 1 ? int(simdgroup) * simd_width + int(lane) : int(member);
  if (number < Index(words[{}])) run(at, ThreadPosition{{int(words[{}]), number, thread_index, scratch}});
}}
)",
                   shader_.entry, buffers, pointers, Shader::groups_word, Shader::pass_word);
}

Shader ShaderWriter::finish(std::string_view file, Passes passes, int64_t group_memory_bytes) {
  constexpr int64_t group_memory_unit = 16;
  include(file);
  shader_.entry = formatted("baton_{}", file);
  largest_ = std::max({largest_, std::ranges::max(passes.groups), passes.workspace_bytes});
  shader_.passes = std::move(passes);
  shader_.group_memory_bytes = round_up(std::max<int64_t>(group_memory_bytes, 1), group_memory_unit);
  body_ += entry_point();
  shader_.source = formatted("{}{}using Index = {};\n{}{}", kernel_file("numbers.metal"), kernel_file("math.metal"),
                             largest_ <= most_for_32_bits ? "int" : "long", kernel_file("place.metal"), body_);
  return std::move(shader_);
}

}  // namespace baton::metal
