// Adds a model's nodes to a Builder.
//
// A Program is straight-line code, so all structure is resolved here, while the model is traced: a function is inlined,
// an If becomes the branch that it takes, a loop is unrolled, and a sequence is a list of values. Where such a decision
// depends on a free axis it records a guard, and the model is traced again for sizes that decide otherwise.
//
// The trap is that a small file can ask for exponential work, with functions or loops that nest. So every node that is
// inlined is charged to a budget.
#pragma once

#include "onnx/call.hpp"

namespace baton::onnx {

/// Returns the model's outputs. `inputs` has a value for each of `ports`, which is not present if its default applies.
Values import_model(const Model& model, Builder& builder, std::span<const Port> ports, std::span<const Value> inputs);

}  // namespace baton::onnx
