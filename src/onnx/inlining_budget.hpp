// Bounds the work and the memory that inlining functions and unrolling loops may take.
#pragma once

#include "core/limits.hpp"
#include "onnx/model.hpp"

namespace baton::onnx {

/// Each function charges an estimate of the memory that one more copy of its argument takes, and throws InvalidArgument
/// when the budget is spent. `prefix_length` is the length of what is put in front of each step's name.
class InliningBudget {
 public:
  explicit InliningBudget(const Model& model);

  /// `arguments` are what the node's attributes may refer to.
  void charge(const Node& node, const Attributes& arguments, std::size_t prefix_length);
  /// For its ports, and not its nodes.
  void charge(const Body& body, std::size_t prefix_length);
  void charge(const Attributes& attributes);
  void charge_values(std::size_t count);

 private:
  void charge(const Attribute& attribute);
  void charge_bytes(std::size_t bytes) { budget_.take(static_cast<int64_t>(bytes)); }

  limits::MemoryBudget budget_{"inlining this model's functions and loops", limits::loading_bytes};
};

}  // namespace baton::onnx
