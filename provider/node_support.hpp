// Decides whether Baton can run a node, before ONNX Runtime gives it away for good.
//
// The table of operators names the attributes that Baton takes, but only an operator's import knows which dtypes,
// inputs, outputs and combinations it refuses. So each node is imported alone, on example shapes.
//
// The trap is that the examples are guesses wherever ONNX Runtime has not inferred a size or a rank. An error about
// shapes therefore counts for nothing, and other guesses are tried.
#pragma once

#include "source_graph.hpp"

namespace baton::provider {

struct NodeSupport {
  std::optional<std::string> refusal;
  double seconds = 0;  ///< An estimate of its time in ONNX Runtime on the CPU.
};

NodeSupport support_for(const SourceNode& source, int64_t opset);

/// The size of a value at the example sizes.
double example_bytes(const SourceValue& value);

}  // namespace baton::provider
