#include "onnx/cutting/cut.hpp"

#include <algorithm>
#include <ranges>

#include "onnx/cutting/origins.hpp"
#include "onnx/cutting/segment.hpp"
#include "onnx/host/host_operators.hpp"
#include "runtime/internal.hpp"

namespace baton::onnx {
namespace {

/// Has each of the subroutine's own slots released after its last use. Returns the outer slots that the subroutine
/// reads.
std::set<int> add_releases(Subroutine& subroutine) {
  std::set<int> own(subroutine.inputs.begin(), subroutine.inputs.end());
  for (const Statement& statement : subroutine.statements)
    own.insert(statement.outputs.begin(), statement.outputs.end());
  std::set<int> captured;
  std::set<int> read_later{no_slot};
  const auto note_reads = [&](const auto& slots, std::vector<int>& released) {
    for (const int slot : slots) {
      if (!read_later.insert(slot).second) continue;
      own.contains(slot) ? released.push_back(slot) : void(captured.insert(slot));
    }
  };
  note_reads(subroutine.outputs, subroutine.released);
  for (Statement& statement : std::views::reverse(subroutine.statements)) {
    note_reads(statement.inputs, statement.released);
    for (Subroutine& inner : statement.subroutines) note_reads(add_releases(inner), statement.released);
  }
  return captured;
}

/// It works backwards from the outputs. A value gets a slot when a statement is found to read it, so a stage whose
/// values have none by its turn is dead.
class RoutineWriter {
 public:
  explicit RoutineWriter(std::shared_ptr<const Dataflow> flow)
      : flow_(std::move(flow)), slots_(flow_->values.size(), no_slot) {
    budget_.grant_for_stored(flow_->model->stored_bytes);
    for (std::size_t input = 0; input < flow_->inputs.size(); ++input) slots_[input] = routine_.slot_count++;
  }

  Routine write() && {
    routine_.main = subroutine_of(flow_->main);
    add_releases(routine_.main);
    const Body& graph = flow_->model->graph;
    for (const Port& port : graph.outputs) {
      routine_.declared_output_dtypes.push_back(graph.untyped_outputs.contains(port.name) ? std::nullopt
                                                                                          : std::optional{port.dtype});
    }
    return std::move(routine_);
  }

 private:
  std::vector<int> slots_to_read(std::span<const int> values) {
    for (const int value : values) {
      if (value != no_value && slots_[value] == no_slot) slots_[value] = routine_.slot_count++;
    }
    return slots_so_far(values);
  }

  std::vector<int> slots_so_far(std::span<const int> values) const {
    std::vector<int> slots;
    slots.reserve(values.size());
    for (const int value : values) slots.push_back(value == no_value ? no_slot : slots_[value]);
    return slots;
  }

  /// A segment has its literals compiled in, but the host needs them as tensors.
  std::vector<int> slots_for_the_host(std::span<const int> values) {
    std::vector<int> slots = slots_to_read(values);
    for (const int value : values) {
      const Snapshot* const literal = value == no_value ? nullptr : flow_->values[value].literal;
      if (literal == nullptr || !literals_in_slots_.insert(value).second) continue;
      const Tensor tensor = Internal::tensor_over(literal->constant->bytes(), literal->operand.dtype, literal->operand);
      routine_.constants.emplace_back(slots_[value], tensor.read_only());
    }
    return slots;
  }

  Subroutine subroutine_of(const Subgraph& subgraph) {
    const std::vector<Stage> stages = stages_of(subgraph, *flow_, budget_);
    Subroutine subroutine{.outputs = slots_for_the_host(subgraph.outputs)};
    for (const Stage& stage : std::views::reverse(stages)) {
      std::vector<int> results;
      for (const Operation* operation : stage)
        std::ranges::copy_if(operation->outputs, std::back_inserter(results),
                             [&](int v) { return slots_[v] != no_slot; });
      if (results.empty()) continue;
      subroutine.statements.push_back(stage.front()->is_interpreted ? kernel_call(*stage.front())
                                                                    : segment_call(std::move(results), stage));
    }
    std::ranges::reverse(subroutine.statements);
    subroutine.inputs = slots_so_far(subgraph.inputs);
    return subroutine;
  }

  Statement segment_call(std::vector<int> results, const Stage& stage) {
    Segment segment = segment_for(std::move(results), stage, *flow_);
    budget_.take(static_cast<int64_t>((segment.operations.size() + segment.inputs.size()) * sizeof(Port)));
    Statement call{.inputs = slots_to_read(segment.inputs),
                   .outputs = slots_so_far(segment.outputs),
                   .segment = static_cast<int>(routine_.segments.size())};
    routine_.segments.push_back(source_of(std::move(segment), flow_));
    return call;
  }

  Statement kernel_call(const Operation& operation) {
    const Node& node = *operation.node;
    Statement call{.name = operation.context->prefix + node.label(),
                   .op = node.op_type,
                   .inputs = slots_for_the_host(operation.own_inputs()),
                   .outputs = slots_so_far(operation.outputs)};
    // The kernel refers to the node, which the dataflow keeps alive.
    call.kernel = [flow = flow_, &node, kernel = host_kernel_for(node, operation.context->opset)](HostCall& host) {
      Data results;
      naming_errors_after(node, [&] { results = kernel(host); });
      return results;
    };
    for (const Subgraph& subgraph : operation.subgraphs) call.subroutines.push_back(subroutine_of(subgraph));
    return call;
  }

  std::shared_ptr<const Dataflow> flow_;
  limits::MemoryBudget budget_{"cutting this model into segments", limits::loading_bytes};
  Routine routine_;
  std::vector<int> slots_;  ///< By value.
  std::set<int> literals_in_slots_;
};

}  // namespace

std::shared_ptr<const Routine> cut_model(std::shared_ptr<const Model> model, std::vector<Port> inputs,
                                         bool is_for_cpu) {
  auto flow = std::make_shared<Dataflow>(std::move(model), std::move(inputs));
  if (!find_origins(*flow, is_for_cpu)) return nullptr;
  return std::make_shared<Routine>(RoutineWriter{std::move(flow)}.write());
}

}  // namespace baton::onnx
