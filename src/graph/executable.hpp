// A built graph. It checks each run's tensors against the ports, and keeps an Instance for each set of layouts seen.
#pragma once

#include <list>
#include <set>

#include "core/spin_lock.hpp"
#include "graph/definition.hpp"
#include "graph/instance.hpp"

namespace baton {

/// What a run found out about its indices. It can be read once the run is done.
struct IndexVerdicts {
  std::vector<std::pair<IndexReport, Tensor>> reports;

  /// Throws InvalidArgument if an index was out of range.
  void check() const;
};

class Executable {
 public:
  Executable(Definition definition, std::shared_ptr<Workshop> workshop);

  const Definition& definition() const { return definition_; }
  bool has_planned() { return instances_.size() > 0; }

  Tensors run(const Tensors& inputs, const RunOptions& options);
  /// Queues a run, and times it into `watch`. It waits only where it moves data to or from the host.
  Tensors enqueue(const Tensors& inputs, const RunOptions& options, Stopwatch& watch, IndexVerdicts& verdicts);
  GraphExplanation explain(const Tensors& inputs);
  GraphProfile profile(const Tensors& inputs);
  /// Host copies of those of `inputs` that are known to decide shapes, by their numbers.
  std::map<int, Tensor> shaping_values(std::span<const Tensor* const> inputs, const Stream* stream = nullptr);
  void note_failure() const { workshop_->log.note_failure(); }

 private:
  /// A run's tensors, all on the device.
  struct Staged {
    std::shared_ptr<Instance> instance;
    std::vector<const Tensor*> ends;
    std::list<Tensor> copies;
    Tensors results;
    IndexVerdicts verdicts;
    bool is_host_data = false;
  };

  Staged stage(const Tensors& inputs, const RunOptions& options, const StreamState& stream, bool waits);
  void deliver(Staged& staged, const RunOptions& options, StreamState& stream) const;
  Staged execute(const Tensors& inputs, const RunOptions& options, Stopwatch* watch);
  /// `inputs` is empty where only their layouts are known.
  std::shared_ptr<Instance> instance_for(std::span<const std::optional<Operand>> operands,
                                         std::span<const Tensor* const> inputs, const Stream* stream, bool may_measure);
  bool learn_shaping_inputs(const std::vector<int>& numbers, std::span<const std::optional<Operand>> operands);
  void check_out(const Tensors& out, const Instance& instance) const;

  Definition definition_;
  std::shared_ptr<Workshop> workshop_;
  static constexpr std::size_t least_plans_kept = 32;
  BoundedCache<Instance> instances_{least_plans_kept};
  SpinLock mutex_;
  std::set<int> shaping_inputs_;
};

}  // namespace baton
