#include "onnx/cutting/origins.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/numbers.hpp"
#include "onnx/host/host_operators.hpp"
#include "runtime/internal.hpp"

namespace baton::onnx {
namespace {

/// Unrolling a longer loop would take far longer to compile than it saves.
constexpr int64_t most_unrolled_iterations = 256;
constexpr int64_t most_unrolled_operations = 8192;

/// How an operator uses its inputs. The masks have a bit for each input. An operator whose import reads an input with
/// `Call::known_elements` must be listed, or else that input can't be computed from data.
struct InputUse {
  unsigned elements_needed = 0;
  unsigned only_shape_read = 0;
  bool is_size_arithmetic = false;  ///< It is cheap, and stays symbolic on a few integers.
  bool is_random = false;
  bool needs_host = false;  ///< The shape of its result depends on all of its data, or it has only a host kernel.
  bool handles_sequences = false;
};

constexpr unsigned inputs(std::initializer_list<int> numbers) {
  unsigned mask = 0;
  for (const int number : numbers) mask |= 1U << number;
  return mask;
}

bool has_bit(unsigned mask, std::size_t bit) { return bit < 8 * sizeof mask && ((mask >> bit) & 1U) != 0; }

using InputUses = std::unordered_map<std::string_view, InputUse>;

InputUses list_input_uses() {
  InputUses uses;
  const auto set = [&]<class Field>(Field InputUse::* field, Field value, std::initializer_list<const char*> names) {
    for (const char* name : names) uses[name].*field = value;
  };
  const auto needed = &InputUse::elements_needed;
  set(needed, inputs({0}), {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "If"});
  set(needed, inputs({1}),
      {"AffineGrid", "CenterCropPad", "CumProd",    "CumSum",          "Expand",          "LogCumSumExp",
       "OneHot",     "ReduceL1",      "ReduceL2",   "ReduceLogSum",    "ReduceLogSumExp", "ReduceMax",
       "ReduceMean", "ReduceMin",     "ReduceProd", "ReduceSum",       "ReduceSumSquare", "Reshape",
       "SequenceAt", "SequenceErase", "Split",      "SplitToSequence", "Squeeze",         "Tile",
       "TopK",       "Unsqueeze",     "Unpack",     "Upsample"});
  set(needed, inputs({2}), {"Dropout", "MaxUnpool", "SequenceInsert"});
  set(needed, inputs({6}), {"GroupQueryAttention"});
  set(needed, inputs({6}), {"com.microsoft.GroupQueryAttention"});
  set(needed, inputs({0, 1}), {"Loop"});
  set(needed, inputs({1, 2}), {"Col2Im", "DFT"});
  set(needed, inputs({1, 3}), {"Pad", "STFT"});
  set(needed, inputs({0, 1, 2}), {"Range"});
  set(needed, inputs({1, 2, 3}), {"Resize"});
  set(needed, inputs({1, 2, 3, 4}), {"Slice"});
  set(needed, inputs({0, 1, 2, 3, 4}), {"MelWeightMatrix"});
  set(&InputUse::only_shape_read, inputs({0}), {"EyeLike", "OptionalHasElement", "SequenceLength", "Shape", "Size"});
  set(&InputUse::only_shape_read, inputs({1}), {"CastLike"});
  set(&InputUse::is_size_arithmetic, true,
      {"Abs",       "Add",         "And",    "Cast",      "CastLike",  "Concat",
       "Div",       "Equal",       "Expand", "Gather",    "Greater",   "GreaterOrEqual",
       "Less",      "LessOrEqual", "Max",    "Min",       "Mod",       "Mul",
       "Neg",       "Not",         "Or",     "ReduceMax", "ReduceMin", "ReduceSum",
       "Reshape",   "Slice",       "Split",  "Squeeze",   "Sub",       "Transpose",
       "Unsqueeze", "Where"});
  set(&InputUse::is_random, true,
      {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
       "RandomUniformLike"});
  set(&InputUse::needs_host, true, {"LinearAttention", "NonMaxSuppression", "NonZero", "Unique"});
  set(&InputUse::handles_sequences, true,
      {"ConcatFromSequence", "Optional", "OptionalGetElement", "OptionalHasElement", "SequenceAt", "SequenceConstruct",
       "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap", "SplitToSequence"});
  return uses;
}

InputUse input_use_of(const Node& node) {
  static const InputUses& uses = *new InputUses{list_input_uses()};
  const auto found = uses.find(node.qualified_type());
  return found == uses.end() ? InputUse{} : found->second;
}

Origin origin_of_input(const Port& port) {
  if (port.is_optional) return Origin::size;  // Nearly always a weight, which no run replaces.
  const bool is_short_list = port.shape.size() == 1 && port.shape[0].size >= 0 && port.shape[0].size <= max_rank * 2;
  const bool is_small = port.has_rank && (port.shape.empty() || is_short_list);
  return is_small && !is_floating(port.dtype) ? Origin::setting : Origin::data;
}

class OriginFinder {
 public:
  /// What tracing a subgraph would meet.
  struct Summary {
    bool needs_cut = false;
    int64_t operations = 0;  ///< Once its loops are unrolled.
  };

  /// A sequence can't pass a cut as a list of traced values. So in a model with both, the host handles all sequences,
  /// and all the subgraphs that may pass them on.
  OriginFinder(Dataflow& flow, bool is_for_cpu, bool host_has_sequences)
      : flow_(flow), is_for_cpu_(is_for_cpu), host_has_sequences_(host_has_sequences) {}

  Summary visit(const Subgraph& subgraph) {
    Summary summary;
    for (Operation* operation : subgraph.operations) {
      const InputUse use = input_use_of(*operation->node);
      Origin origin = origin_from_inputs(*operation, use);
      operation->is_interpreted = use.needs_host || (host_has_sequences_ && use.handles_sequences) ||
                                  needs_host_range(*operation) || pools_regions_on_host(*operation->node, is_for_cpu_);
      if (!operation->subgraphs.empty()) origin = visit_control_flow(*operation, summary);
      for (const int output : operation->outputs)
        flow_.values[output].origin = operation->is_interpreted ? Origin::data : origin;
      summary.needs_cut |= reads_computed_elements(*operation, use) || operation->is_interpreted;
      ++summary.operations;
    }
    return summary;
  }

 private:
  Origin origin_of(int value) const { return value == no_value ? Origin::constant : flow_.values[value].origin; }

  /// The engine itself reads an input of the model that decides a shape.
  bool is_computed_data(int value) const { return origin_of(value) == Origin::data && !flow_.is_model_input(value); }

  bool reads_computed_elements(const Operation& operation, const InputUse& use) const {
    for (std::size_t i = 0; i < operation.own_inputs().size(); ++i) {
      if (has_bit(use.elements_needed, i) && is_computed_data(operation.inputs[i])) return true;
    }
    return false;
  }

  /// False where it may be one, but only tracing would tell.
  bool is_known_integer(int value) const {
    if (value == no_value) return false;
    const Definition& definition = flow_.values[value];
    if (flow_.is_model_input(value)) return is_integer(flow_.inputs[value].dtype);
    if (definition.literal != nullptr) return is_integer(definition.literal->operand.dtype);
    if (definition.producer == nullptr) return false;
    const Node& node = *definition.producer->node;
    if (node.op_type != "Cast") return node.attributes.contains("value_int");
    Builder unused;
    return is_integer(Call{unused, node, 0, {}}.dtype("to", DType::f32));
  }

  /// Tracing a Range of floats would compile it again for each value that data gives it, and for each step that is not
  /// a constant. So the host makes those.
  bool needs_host_range(const Operation& range) const {
    if (range.node->op_type != "Range" || range.inputs.size() != 3) return false;
    const auto is_data = [&](int value) { return origin_of(value) == Origin::data; };
    const bool varies = std::ranges::any_of(range.inputs, is_data) || origin_of(range.inputs[2]) != Origin::constant;
    return varies && std::ranges::none_of(range.inputs, std::bind_front(&OriginFinder::is_known_integer, this));
  }

  Origin origin_from_inputs(const Operation& operation, const InputUse& use) const {
    Origin origin = use.is_random ? Origin::data : Origin::constant;
    for (std::size_t i = 0; i < operation.inputs.size(); ++i) {
      const Origin given = origin_of(operation.inputs[i]);
      const bool acts_as_size = has_bit(use.elements_needed | use.only_shape_read, i);
      origin = std::max(origin, acts_as_size ? std::min(given, Origin::size) : given);
    }
    // Tracing can read a table only at a fixed index, so each other one would be compiled again.
    const bool looks_up_setting = operation.node->op_type == "Gather" && operation.inputs.size() == 2 &&
                                  origin_of(operation.inputs[1]) == Origin::setting;
    return origin == Origin::setting && (!use.is_size_arithmetic || looks_up_setting) ? Origin::data : origin;
  }

  /// Decides whether the operation is inlined or interpreted, and returns the origin that its results have if inlined.
  Origin visit_control_flow(Operation& operation, Summary& outer) {
    const std::string& op_type = operation.node->op_type;
    Origin origin = op_type == "If" ? Origin::size : Origin::data;
    Summary inner;
    for (const Subgraph& subgraph : operation.subgraphs) {
      if (op_type == "Loop" && !subgraph.inputs.empty()) flow_.values[subgraph.inputs[0]].origin = Origin::setting;
      const Summary summary = visit(subgraph);
      inner = {inner.needs_cut || summary.needs_cut, inner.operations + summary.operations};
      for (const int output : subgraph.outputs) origin = std::max(origin, origin_of(output));
    }
    std::optional<int64_t> copies = op_type == "Scan" ? std::nullopt : std::optional<int64_t>{1};
    if (op_type == "If" && !operation.inputs.empty() && is_computed_data(operation.inputs[0])) copies.reset();
    if (op_type == "Loop") copies = fixed_trip_count(operation);
    const bool is_short = copies && (*copies <= 1 || *copies * (inner.operations + 1) <= most_unrolled_operations);
    operation.is_interpreted = host_has_sequences_ || inner.needs_cut || !is_short;
    outer.operations += inner.operations * (operation.is_interpreted ? 1 : *copies);
    return origin;
  }

  /// Of a Loop whose count is a small literal, and whose condition is a constant.
  std::optional<int64_t> fixed_trip_count(const Operation& loop) const {
    const Subgraph& body = loop.subgraphs.front();
    if (loop.own_inputs().size() < 2 || body.inputs.size() < 2 || body.outputs.empty()) return std::nullopt;
    const bool keeps_condition = body.outputs[0] == body.inputs[1] || origin_of(body.outputs[0]) == Origin::constant;
    if (!keeps_condition || loop.inputs[0] == no_value || origin_of(loop.inputs[1]) != Origin::constant)
      return std::nullopt;
    const Definition& count = flow_.values[loop.inputs[0]];
    if (count.origin != Origin::constant || count.literal == nullptr || count.literal->operand.dtype != DType::i64 ||
        element_count(count.literal->operand.shape) != 1) {
      return std::nullopt;
    }
    const int64_t trips = std::max<int64_t>(load_integer(DType::i64, count.literal->constant->bytes().host()), 0);
    return trips <= most_unrolled_iterations ? std::optional{trips} : std::nullopt;
  }

  Dataflow& flow_;
  bool is_for_cpu_;
  bool host_has_sequences_;
};

/// Tracing can index and count the equal parts of a free axis. Any other use of them would be compiled for each count.
bool lists_parts_of_free_axis(const Dataflow& flow) {
  const auto has_free_axis = [](const Port& port) {
    return !port.has_rank || std::ranges::any_of(port.shape, [](const Extent& extent) { return extent.size < 0; });
  };
  const auto is_even_split = [&](int value) {
    const Operation* const producer = value == no_value ? nullptr : flow.values[value].producer;
    if (producer == nullptr || producer->node->op_type != "SplitToSequence") return false;
    if (producer->inputs.size() < 2 || producer->inputs[1] == no_value) return true;
    const Snapshot* const sizes = flow.values[producer->inputs[1]].literal;
    return sizes == nullptr || sizes->operand.shape.empty();
  };
  const auto lists_parts = [&](const Operation& reader) {
    const std::string& op_type = reader.node->op_type;
    return op_type != "SequenceAt" && op_type != "SequenceLength" &&
           std::ranges::any_of(reader.own_inputs(), is_even_split);
  };
  return std::ranges::any_of(flow.inputs, has_free_axis) && std::ranges::any_of(flow.operations, lists_parts);
}

}  // namespace

bool needs_elements(const Node& node, std::size_t input) { return has_bit(input_use_of(node).elements_needed, input); }

bool find_origins(Dataflow& flow, bool is_for_cpu) {
  for (std::size_t i = 0; i < flow.inputs.size(); ++i) flow.values[i].origin = origin_of_input(flow.inputs[i]);
  if (!OriginFinder{flow, is_for_cpu, false}.visit(flow.main).needs_cut && !lists_parts_of_free_axis(flow))
    return false;
  const auto handles_sequences = [](const Operation& one) { return input_use_of(*one.node).handles_sequences; };
  if (std::ranges::any_of(flow.operations, handles_sequences)) OriginFinder{flow, is_for_cpu, true}.visit(flow.main);
  return true;
}

}  // namespace baton::onnx
