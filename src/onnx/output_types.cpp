#include "onnx/output_types.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/inlining_budget.hpp"
#include "onnx/tensor_data.hpp"

namespace baton::onnx {
namespace {

/// The dtypes of one body's values. A sequence or an optional has the dtype of its elements.
struct TypeScope {
  const Attributes& arguments;
  const TypeScope* outer = nullptr;
  int depth = 0;
  std::map<std::string_view, DType> known;

  std::optional<DType> find(std::string_view name) const {
    if (const auto found = known.find(name); found != known.end()) return found->second;
    return outer == nullptr ? std::nullopt : outer->find(name);
  }
};

/// An output has the dtype of its node's first input, unless an attribute or one of these rules gives another.
struct TypeRule {
  std::string_view op_types;  ///< Each between spaces.
  int output = -1;            ///< -1 for all.
  int like_input = -1;        ///< The output has this input's dtype, if the node has that input, and else `dtype`.
  DType dtype = DType::f32;
};

constexpr auto type_rules = std::to_array<TypeRule>({
    {.op_types = " Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual OptionalHasElement ",
     .dtype = DType::boolean},
    {.op_types = " ArgMax ArgMin NonMaxSuppression NonZero SequenceLength Shape Size ", .dtype = DType::i64},
    {.op_types = " MaxPool TopK ", .output = 1, .dtype = DType::i64},
    {.op_types = " MelWeightMatrix ", .dtype = DType::f32},
    {.op_types = " ConvInteger MatMulInteger Multinomial ", .dtype = DType::i32},
    {.op_types = " BlackmanWindow ConstantOfShape HammingWindow HannWindow Normalizer Scaler ", .dtype = DType::f32},
    {.op_types = " EmbedLayerNormalization QEmbedLayerNormalization ", .output = 1, .dtype = DType::i32},
    {.op_types = " DynamicQuantizeMatMul QEmbedLayerNormalization ", .dtype = DType::f32},
    {.op_types = " EmbedLayerNormalization GatherBlockQuantized MatMulIntegerToFloat OneHot QAttention ",
     .like_input = 2},
    {.op_types = " QLinearConv QLinearMatMul ", .like_input = 7},
    {.op_types = " QGemm ", .like_input = 8},
    {.op_types = " CastLike DequantizeLinear QLinearConcat QLinearWhere RMSNormalization SequenceInsert Where ",
     .like_input = 1},
    {.op_types = " QuantizeLinear ", .like_input = 2, .dtype = DType::u8},
    {.op_types = " Unique ", .output = 0, .like_input = 0},
    {.op_types = " Unique ", .dtype = DType::i64},
    {.op_types = " Dropout ", .output = 1, .dtype = DType::boolean},
    {.op_types = " DynamicQuantizeLinear LayerNormalization ", .output = 1, .dtype = DType::f32},
    {.op_types = " LayerNormalization ", .output = 2, .dtype = DType::f32},
    {.op_types = " DynamicQuantizeLinear Unpack ", .dtype = DType::u8},
});

DType type_of_output(const Node& node, int output, const TypeScope& scope) {
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.tensor) return attribute.tensor->operand.dtype;
    if (name.starts_with("value_")) return name.starts_with("value_int") ? DType::i64 : DType::f32;
    const bool names_dtype =
        name == "to" || name == "dtype" || name == "output_datatype" || name == "output_dtype" || name == "output_type";
    if (names_dtype && attribute.integers.size() == 1 && attribute.integers.front() != 0)
      return dtype_from_code(attribute.integers.front());
  }
  const auto like_input = [&](int input, DType otherwise) {
    return input >= 0 && input < std::ssize(node.inputs) ? scope.find(node.inputs[input]).value_or(otherwise)
                                                         : otherwise;
  };
  const std::string word = formatted(" {} ", node.op_type);
  const auto* const rule = std::ranges::find_if(type_rules, [&](const TypeRule& one) {
    return one.op_types.find(word) != std::string_view::npos && (one.output < 0 || one.output == output);
  });
  return rule == type_rules.end() ? like_input(0, DType::f32) : like_input(rule->like_input, rule->dtype);
}

class TypeInference {
 public:
  explicit TypeInference(const Model& model) : model_(model), budget_(model) {}

  /// The dtypes of the body's outputs. Those of its inputs are already in the scope.
  std::vector<DType> outputs_of(const Body& body, TypeScope& scope) {
    check_nesting(scope.depth);
    budget_.charge(body, 0);
    budget_.charge_values(body.initializers.size());
    for (const auto& [name, initializer] : body.initializers) scope.known[name] = initializer.operand.dtype;
    for (const Node& node : body.nodes) {
      if (scope.depth > 0) budget_.charge(node, scope.arguments, 0);
      const std::vector<DType> dtypes = results_of(with_arguments(node, scope.arguments), scope);
      for (std::size_t i = 0; i < std::min(node.outputs.size(), dtypes.size()); ++i) {
        if (!node.outputs[i].empty()) scope.known[node.outputs[i]] = dtypes[i];
      }
    }
    std::vector<DType> dtypes;
    for (const Port& port : body.outputs) {
      const bool is_declared = !body.untyped_outputs.contains(port.name);
      dtypes.push_back(is_declared ? port.dtype : scope.find(port.name).value_or(port.dtype));
    }
    return dtypes;
  }

 private:
  std::vector<DType> results_of(const Node& node, const TypeScope& scope) {
    if (const LocalFunction* function = model_.function_for(node)) {
      budget_.charge(function->defaults);
      const Attributes arguments = arguments_of(node, *function);
      TypeScope inner{arguments, nullptr, scope.depth + 1};
      pass_inputs(node, scope, function->body, inner);
      return outputs_of(function->body, inner);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph && node.domain.empty()) return subgraph_results(node, *attribute.graph, scope);
    }
    std::vector<DType> dtypes(node.outputs.size());
    for (int i = 0; i < std::ssize(dtypes); ++i) dtypes[i] = type_of_output(node, i, scope);
    return dtypes;
  }

  std::vector<DType> subgraph_results(const Node& node, const Body& body, const TypeScope& scope) {
    TypeScope inner{scope.arguments, &scope, scope.depth + 1};
    pass_inputs(node, scope, body, inner);
    // A Loop's body also takes the iteration number and the condition, and gives the next condition first.
    const bool is_loop = node.op_type == "Loop" && body.inputs.size() >= 2 && !body.outputs.empty();
    if (is_loop) {
      inner.known[body.inputs[0].name] = DType::i64;
      inner.known[body.inputs[1].name] = DType::boolean;
    }
    std::vector<DType> dtypes = outputs_of(body, inner);
    if (is_loop) dtypes.erase(dtypes.begin());
    return dtypes;
  }

  static void pass_inputs(const Node& node, const TypeScope& scope, const Body& body, TypeScope& inner) {
    for (std::size_t i = 0; i < std::min(node.inputs.size(), body.inputs.size()); ++i) {
      if (const std::optional<DType> dtype = scope.find(node.inputs[i])) inner.known[body.inputs[i].name] = *dtype;
    }
  }

  const Model& model_;
  InliningBudget budget_;
};

}  // namespace

void infer_output_types(Model& model) {
  if (model.graph.untyped_outputs.empty()) return;
  const Attributes no_arguments;
  TypeScope scope{no_arguments};
  for (const Port& input : model.graph.inputs) scope.known[input.name] = input.dtype;
  const std::vector<DType> dtypes = TypeInference{model}.outputs_of(model.graph, scope);
  for (std::size_t i = 0; i < dtypes.size(); ++i) model.graph.outputs[i].dtype = dtypes[i];
}

}  // namespace baton::onnx
