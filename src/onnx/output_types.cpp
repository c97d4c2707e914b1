#include "onnx/output_types.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/tensor_data.hpp"

namespace baton::onnx {
namespace {

using Types = std::map<std::string_view, DType>;

/// An output has the dtype of its node's first input, unless an attribute or one of these rules gives another.
struct TypeRule {
  std::string_view op_types;  ///< Each between spaces.
  int output = -1;            ///< -1 for all.
  int like_input = -1;        ///< The output has this input's dtype, if the node has that input, and else `dtype`.
  DType dtype = DType::f32;
};

constexpr auto type_rules = std::to_array<TypeRule>({
    {.op_types = " Equal Greater GreaterOrEqual IsNaN Less LessOrEqual ", .dtype = DType::boolean},
    {.op_types = " ArgMax Shape Size ", .dtype = DType::i64},
    {.op_types = " MatMulInteger ", .dtype = DType::i32},
    {.op_types = " ConstantOfShape ", .dtype = DType::f32},
    {.op_types = " CastLike DequantizeLinear RMSNormalization Where ", .like_input = 1},
    {.op_types = " QuantizeLinear ", .like_input = 2, .dtype = DType::u8},
    {.op_types = " Dropout ", .output = 1, .dtype = DType::boolean},
    {.op_types = " DynamicQuantizeLinear LayerNormalization ", .output = 1, .dtype = DType::f32},
    {.op_types = " LayerNormalization ", .output = 2, .dtype = DType::f32},
    {.op_types = " DynamicQuantizeLinear ", .dtype = DType::u8},
});

DType type_of_output(const Node& node, int output, const Types& known) {
  for (const auto& [name, attribute] : node.attributes) {
    if (attribute.tensor) return attribute.tensor->operand.dtype;
    if (name.starts_with("value_")) return name.starts_with("value_int") ? DType::i64 : DType::f32;
    const bool names_dtype = (name == "to" || name == "output_dtype") && attribute.integers.size() == 1;
    if (names_dtype && attribute.integers.front() != 0) return dtype_from_code(attribute.integers.front());
  }
  const auto like_input = [&](int input, DType otherwise) {
    const auto found = input >= 0 && input < std::ssize(node.inputs) ? known.find(node.inputs[input]) : known.end();
    return found == known.end() ? otherwise : found->second;
  };
  const std::string word = formatted(" {} ", node.op_type);
  const auto* const rule = std::ranges::find_if(type_rules, [&](const TypeRule& one) {
    return one.op_types.find(word) != std::string_view::npos && (one.output < 0 || one.output == output);
  });
  return rule == type_rules.end() ? like_input(0, DType::f32) : like_input(rule->like_input, rule->dtype);
}

}  // namespace

void infer_output_types(Model& model) {
  if (model.untyped_outputs.empty()) return;
  Types known;
  for (const Port& input : model.inputs) known[input.name] = input.dtype;
  for (const auto& [name, initializer] : model.initializers) known[name] = initializer.operand.dtype;
  for (const Node& node : model.nodes) {
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      if (!node.outputs[i].empty()) known[node.outputs[i]] = type_of_output(node, i, known);
    }
  }
  for (Port& output : model.outputs) {
    if (model.untyped_outputs.contains(output.name) && known.contains(output.name)) output.dtype = known[output.name];
  }
}

}  // namespace baton::onnx
