// A built graph. It checks each run's tensors against the ports, and keeps an Instance for each set of layouts seen.
#pragma once

#include "graph/builder.hpp"
#include "graph/instance.hpp"

namespace baton {

struct Definition {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Trace trace;

  /// Gives null for an optional input that is left out. Throws InvalidArgument or InvalidType, with what is expected.
  std::vector<const Tensor*> match(const Tensors& given) const;
  /// As it was recorded, before any pass.
  Program program_for(std::span<const std::optional<Operand>> operands) const;
};

class Executable {
 public:
  Executable(Definition definition, std::shared_ptr<Workshop> workshop);

  const Definition& definition() const { return definition_; }
  /// Queues a run. It waits only where it moves data to or from the host.
  Tensors enqueue(const Tensors& inputs, const RunOptions& options);
  GraphExplanation explain(const Tensors& inputs);

 private:
  std::shared_ptr<Instance> instance_for(std::span<const std::optional<Operand>> operands, const StreamState* stream);
  void check_out(const Tensors& out, const Instance& instance) const;

  Definition definition_;
  std::shared_ptr<Workshop> workshop_;
  BoundedCache<Instance> instances_{32};
};

}  // namespace baton
