#include "onnx/support.hpp"

#include <algorithm>

#include "core/environment.hpp"
#include "core/text.hpp"
#include "onnx/attribute_check.hpp"
#include "onnx/operators/operators.hpp"

namespace baton::onnx {
namespace {

constexpr int64_t oldest_opset = 7;
/// A later opset may change what an operator means, as 13 did for Softmax.
constexpr int64_t newest_opset = 29;

/// Walks the main graph and all that it reaches, and collects what is missing.
class SupportCheck {
 public:
  explicit SupportCheck(const Model& model) : model_(model) { visit(model.graph, model.opset, 0); }

  std::vector<std::string> missing() const {
    std::vector<std::string> all;
    all.reserve(operators_.size() + others_.size());
    for (const auto& [name, count] : operators_)
      all.push_back(formatted("operator {} ({})", name, counted(count, "node", "nodes")));
    all.insert(all.end(), others_.begin(), others_.end());
    return all;
  }

 private:
  void visit(const Body& body, int64_t opset, int depth) {
    check_nesting(depth);
    others_.insert(body.obstacles.begin(), body.obstacles.end());
    if (std::ranges::any_of(body.nodes, [](const Node& node) { return node.domain.empty(); })) check_opset(opset);
    for (const Node& node : body.nodes) {
      if (const LocalFunction* function = model_.function_for(node)) {
        visit_call(node, *function, depth);
      } else {
        check_operator(node);
      }
      for (const auto& [name, attribute] : node.attributes) {
        if (attribute.graph) visit(*attribute.graph, opset, depth + 1);
      }
    }
  }

  void visit_call(const Node& caller, const LocalFunction& function, int depth) {
    const auto check_arguments = [&](const Attributes& arguments) {
      if (std::ranges::any_of(arguments, [](const auto& entry) { return entry.second.graph != nullptr; }))
        others_.insert(formatted("a subgraph as an attribute of function {}", in_quotes(caller.qualified_type())));
    };
    check_arguments(caller.attributes);
    const auto [is_finished, is_new] = functions_.try_emplace(&function, false);
    if (is_new) {
      check_arguments(function.defaults);
      visit(function.body, function.opset, depth + 1);
      is_finished->second = true;
    }
    if (!is_finished->second) fail("function {} calls itself", in_quotes(caller.qualified_type()));
  }

  void check_opset(int64_t opset) {
    if (opset < oldest_opset)
      others_.insert(formatted("opset {} (the oldest that it takes is {})", opset, oldest_opset));
    if (opset > newest_opset && environment("BATON_ALLOW_NEWER_OPSET").value_or("0") == "0") {
      others_.insert(
          formatted("opset {0} (the newest that it knows is {1}. Export the model for that, or set "
                    "BATON_ALLOW_NEWER_OPSET=1 to run it with the meanings of opset {1})",
                    opset, newest_opset));
    }
  }

  void check_operator(const Node& node) {
    if (find_operator(node.qualified_type()) == nullptr) {
      ++operators_[escaped(node.qualified_type())];
      return;
    }
    for (std::string& phrase : refused_attributes(node)) others_.insert(std::move(phrase));
  }

  const Model& model_;
  std::map<const LocalFunction*, bool> functions_;  ///< Each one met, and whether its visit has finished.
  std::map<std::string, int> operators_;            ///< Each missing one, with its count of nodes.
  std::set<std::string> others_;
};

void check_four_bit_uses(const Body& body, std::set<std::string_view> names) {
  static constexpr std::array readers{"Cast", "DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear"};
  const auto refuse_if_named = [&](const std::string& name) {
    if (names.contains(name))
      fail<Unsupported>("the 4-bit tensor {} is passed on in a model whose shapes or branches depend on data",
                        in_quotes(name));
  };
  for (const auto& [name, tensor] : body.initializers) {
    if (tensor.constant->has_four_bits()) names.insert(name);
  }
  for (const Node& node : body.nodes) {
    if (std::ranges::count(readers, node.op_type) == 0) std::ranges::for_each(node.inputs, refuse_if_named);
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.graph) check_four_bit_uses(*attribute.graph, names);
      if (attribute.tensor && attribute.tensor->constant->has_four_bits())
        names.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  for (const Port& output : body.outputs) refuse_if_named(output.name);
}

}  // namespace

void check_four_bit_uses(const Body& graph) { check_four_bit_uses(graph, {}); }

std::vector<std::string> missing_features(const Model& model) { return SupportCheck{model}.missing(); }

}  // namespace baton::onnx
