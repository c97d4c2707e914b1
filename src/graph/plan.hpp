// Replays a Schedule. Any number of threads may launch it: each leases a context, which is an arena and its replays.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/spin_lock.hpp"
#include "graph/schedule.hpp"
#include "runtime/task_state.hpp"

namespace baton {

struct Bindings {
  /// The inputs, with null for those left out, and then the outputs.
  std::span<const Tensor* const> ends;
  const decltype(RunOptions::parameters)& parameters;
};

/// The most steps in one replay.
int steps_per_batch_of(const GraphOptions& options, const Device& device);

class Plan : public std::enable_shared_from_this<Plan> {
 public:
  Plan(const Device& device, std::shared_ptr<const Program> program, std::vector<std::shared_ptr<Autotuner>> choices,
       std::span<const Selection* const> selections, int input_count, const GraphOptions& options,
       ConstantForms& forms);

  const Schedule& schedule() const { return schedule_; }
  /// Whether some choice has since moved to another route.
  bool is_stale() const;

  /// Times the run into `watch`, if that is given.
  void launch(const Bindings& bindings, StreamState& stream, Stopwatch* watch);
  /// Launches the steps one by one, waits, and gives the seconds of each.
  std::vector<double> time_steps(const Bindings& bindings, StreamState& stream);

 private:
  struct Context {
    std::vector<std::unique_ptr<Replay>> batches;
    std::vector<Address> ends;
    bool has_parameters = false;  ///< Whether its last run gave some.
    const Queue* last_queue = nullptr;
    Buffer arena;  ///< It goes first, and waits for the work that uses it.
  };

  static void bind(const Launch& launch, const Context& context, const Bindings& bindings, BoundStep& step);
  std::unique_ptr<Context> new_context(const Bindings& bindings) const;
  void record(Context& context, const Bindings& bindings) const;
  void rebind(Context& context, const Bindings& bindings) const;
  std::unique_ptr<Context> lease(const Queue& queue, const Bindings& bindings);
  void give_back(std::unique_ptr<Context> context, const Queue& queue);
  void use_buffers(const Context& context, const Bindings& bindings, Submission& submission) const;

  Device device_;
  std::shared_ptr<const Program> program_;
  std::vector<std::shared_ptr<Autotuner>> choices_;
  int input_count_;
  int steps_per_batch_;
  std::optional<double> host_timeout_;
  Schedule schedule_;
  std::vector<int> rebinding_;  ///< The launches that touch an input, an output or a parameter.

  SpinLock mutex_;
  std::vector<std::unique_ptr<Context>> idle_;
};

}  // namespace baton
