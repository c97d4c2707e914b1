// A built graph. It checks each run's tensors against the ports, and keeps an Instance for each set of layouts seen.
#pragma once

#include <list>

#include "graph/definition.hpp"
#include "graph/instance.hpp"

namespace baton {

class Executable {
 public:
  Executable(Definition definition, std::shared_ptr<Workshop> workshop);

  const Definition& definition() const { return definition_; }
  bool has_planned() { return instances_.size() > 0; }

  Tensors run(const Tensors& inputs, const RunOptions& options);
  /// Queues a run, and times it into `watch` if that is given. It waits only where it moves data to or from the host.
  Tensors enqueue(const Tensors& inputs, const RunOptions& options, Stopwatch* watch);
  GraphExplanation explain(const Tensors& inputs);
  GraphProfile profile(const Tensors& inputs);

 private:
  /// A run's tensors, all on the device.
  struct Staged {
    std::shared_ptr<Instance> instance;
    std::vector<const Tensor*> ends;
    std::list<Tensor> copies;
    Tensors results;
    bool is_host_data = false;
  };

  Staged stage(const Tensors& inputs, const RunOptions& options, const StreamState& stream);
  void deliver(Staged& staged, const RunOptions& options, StreamState& stream) const;
  Tensors execute(const Tensors& inputs, const RunOptions& options, Stopwatch* watch, bool waits);
  std::shared_ptr<Instance> instance_for(std::span<const std::optional<Operand>> operands, const StreamState* stream);
  void check_out(const Tensors& out, const Instance& instance) const;

  Definition definition_;
  std::shared_ptr<Workshop> workshop_;
  BoundedCache<Instance> instances_{32};
};

}  // namespace baton
