// A graph at one set of input layouts: its program, and the plan in use, which tuning may replace.
#pragma once

#include <atomic>
#include <memory>

#include "baton/graph.hpp"
#include "core/long_mutex.hpp"
#include "core/spin_lock.hpp"
#include "graph/plan.hpp"
#include "graph/run_log.hpp"
#include "routing/router.hpp"
#include "runtime/byte_range.hpp"

namespace baton {

/// What all of a graph's instances share.
struct Workshop {
  Workshop(const Device& device, GraphOptions options)
      : options(std::move(options)),
        tuning(this->options.tuning ? *this->options.tuning : default_tuning()),
        router(device, this->options.logger, nullptr, false),
        forms(device) {}

  GraphOptions options;
  Tuning tuning;
  Router router;
  ConstantForms forms;
  RunLog log;
  std::atomic<bool> has_planned{false};
  std::atomic<bool> has_dynamic_axes{false};
  /// On a GPU the streams' order keeps apart the runs that write a caller's tensor. On the host this does.
  LongMutex turn;
};

class Instance : public std::enable_shared_from_this<Instance> {
 public:
  /// Optimises and plans `program`. Nothing is measured unless `may_measure`.
  Instance(std::shared_ptr<Workshop> workshop, Program program, std::span<const std::optional<Operand>> inputs,
           bool may_measure);

  const std::vector<Operand>& outputs() const { return program_->outputs; }
  const std::vector<IndexReport>& index_reports() const { return program_->index_reports; }
  /// The caller's memory that the graph writes, and all that it touches.
  const ByteRanges& written() const { return written_; }
  const ByteRanges& touched() const { return touched_; }

  /// Throws unless some kernel has a parameter of that name which can hold `value`.
  void check_parameter(const std::string& name, const Scalar& value) const;
  int64_t launch_count() const { return launch_count_; }
  int64_t bytes_moved() const { return bytes_moved_; }

  /// Does whatever tuning is due, and queues one run. See `Plan::launch`.
  void launch(const Bindings& bindings, StreamState& stream, Stopwatch* watch);
  GraphExplanation explain();
  GraphProfile profile(const Bindings& bindings, StreamState& stream);

 private:
  void survey();
  void choose_routes();
  void measure_now();
  TimedWork scratch_run(const Autotuner& tuned, const std::shared_ptr<const Selection>& selection) const;
  void tune_a_little(StreamState& stream);
  std::shared_ptr<Plan> plan_with(std::span<const Selection* const> selections) const;
  void replan();
  bool drop_broken_routes();
  std::unique_lock<LongMutex> take_turn() const;
  std::shared_ptr<Plan> plan();

  std::shared_ptr<Workshop> workshop_;
  std::shared_ptr<Program> program_;
  std::vector<Operand> inputs_;
  std::map<std::string, int> pass_counts_;
  int64_t launch_count_ = 0;
  int64_t bytes_moved_ = 0;
  bool has_effects_ = false;
  bool writes_real_tensors_ = false;
  std::multimap<std::string, DType> parameters_;
  ByteRanges written_;
  ByteRanges touched_;
  std::vector<std::shared_ptr<Autotuner>> choices_;   ///< For each step.
  std::vector<std::shared_ptr<Autotuner>> distinct_;  ///< Each of them once.
  std::atomic<bool> is_settled_{false};

  SpinLock mutex_;
  std::shared_ptr<Plan> plan_;
};

}  // namespace baton
