// What a built graph computes: its ports, and the function that writes its Program for any input layouts.
#pragma once

#include "baton/graph.hpp"
#include "graph/builder.hpp"

namespace baton {

struct Definition {
  enum class Recorded : bool { refused, allowed };

  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Trace trace;
  NodeIds order;

  /// Gives null for an optional input that is left out. Throws InvalidArgument or InvalidType, with what is expected.
  std::vector<const Tensor*> match(const Tensors& given, Recorded recorded = Recorded::refused) const;
  /// As it was recorded, before any pass. The inputs in `values` become constants. Throws NeedsValues if more must.
  Program program_for(std::span<const std::optional<Operand>> operands, const std::map<int, Tensor>& values = {}) const;
};

}  // namespace baton
