// Cuts a model wherever the host must see computed data: to find a shape, to take a branch, or to run a kernel.
//
// Nodes that depend on the same set of cuts form one segment. That keeps independent sizes apart. A detector filters
// each of 90 classes with a NonZero of its own, and one segment for all of them would need a variant for each pattern
// of empty results.
//
// The trap is that a tensor which passes a cut is only data to the next segment. So what derives from constants and
// sizes is never passed: each segment that needs it computes it again, where it folds or stays symbolic.
#pragma once

#include "graph/interpreter/routine.hpp"
#include "onnx/model.hpp"

namespace baton::onnx {

/// Null if the model needs no cut. `inputs` are its ports. Throws InvalidArgument or Unsupported.
std::shared_ptr<const Routine> cut_model(std::shared_ptr<const Model> model, std::vector<Port> inputs, bool is_for_cpu);

}  // namespace baton::onnx
