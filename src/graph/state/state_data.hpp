// StateData: what a State holds, and a run that carries it forward.
//
// A run reads the state's tensors and gives new ones, which replace them only once it has succeeded.
#pragma once

#include <functional>
#include <map>

#include "baton/graph.hpp"
#include "core/long_mutex.hpp"
#include "graph/engine/executable.hpp"
#include "graph/state/state_slot.hpp"
#include "runtime/task_state.hpp"

namespace baton {

/// Any thread may call any function.
class StateData {
 public:
  using Look = std::function<void(const Tensors& inputs, const StateLinks& links)>;

  /// `links` is as for `Graph::state`.
  StateData(const Graph& graph, const std::map<std::string, std::string>& links);

  /// Runs the graph on `given` and the state's inputs. It keeps the linked results, and returns the others.
  Tensors advance(std::uint64_t graph_id, Executable& graph, const Tensors& given, const RunOptions& options,
                  const std::optional<CancelToken>& cancel);
  /// Calls `look` with the inputs of such a run.
  void inspect(std::uint64_t graph_id, const RecordedGraph& graph, const Tensors& given, const Look& look);

  /// `chosen` and the linked outputs, which every run must compute. Throws InvalidArgument if one of those was chosen.
  std::vector<std::string> with_linked_outputs(std::vector<std::string> chosen);

  /// Calls that come after `run_async` must not overtake it. So it notes its task here, and they wait for that first.
  void note_task(const std::shared_ptr<TaskState>& task);
  void wait_for_tasks();

 private:
  friend class State;
  using Slots = std::map<std::string, StateSlot, std::less<>>;

  StateData(const StateData& other);
  [[nodiscard]] std::unique_lock<LongMutex> take_turn();
  StateLinks links_in(std::uint64_t graph_id, const RecordedGraph& graph, const Tensors& given) const;
  /// Adds its values to `inputs`, and returns the slots that still need one.
  std::vector<const StateSlot*> add_values(Tensors& inputs) const;
  void keep_results(const Tensors& given, const Tensors& inputs, Tensors& results);

  std::uint64_t graph_id_;
  Device device_;
  std::vector<Port> ports_;

  Mutex mutex_;  ///< For the task. It is also held while the slots change, so that a fork never sees them half changed.
  std::weak_ptr<TaskState> latest_task_;

  LongMutex turn_;  ///< For the rest. It is held through a run.
  Slots slots_;
  bool has_ragged_rows_ = false;  ///< A run that speculated was wrong.
};

}  // namespace baton
