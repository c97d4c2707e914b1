#include "graph/interpreter/segments.hpp"

#include <numeric>

#include "core/text.hpp"

namespace baton {
namespace {

std::vector<int> numbers_from(std::size_t first, std::size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), static_cast<int>(first));
  return numbers;
}

}  // namespace

Segments::Segments(std::string model_name, std::shared_ptr<const Routine> routine, const Device& device,
                   GraphOptions options, SharedMemory shared)
    : model_name_(std::move(model_name)),
      routine_(std::move(routine)),
      device_(device),
      options_(std::move(options)),
      shared_(std::move(shared)),
      compiled_(routine_->segments.size()) {}

std::unique_ptr<CompiledGraph> Segments::make(const SegmentSource& source,
                                              std::span<const Tensor* const> inputs) const {
  RecordedGraph graph{.name = model_name_,
                      .producers = std::vector<int>(inputs.size() + source.outputs.size()),
                      .inputs = source.inputs,
                      .outputs = source.outputs,
                      .input_values = numbers_from(0, inputs.size()),
                      .output_values = numbers_from(inputs.size(), source.outputs.size()),
                      .axis_names_are_hints = true};
  graph.nodes.push_back({.id = "segment",
                         .kind = NodeKind::graph,
                         .inputs = graph.input_values,
                         .first_result = static_cast<int>(inputs.size()),
                         .result_count = static_cast<int>(source.outputs.size()),
                         .trace = std::make_shared<Trace>(source.trace)});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr) graph.inputs[i].dtype = inputs[i]->dtype();
  }
  return std::make_unique<CompiledGraph>(std::make_shared<RecordedGraph>(std::move(graph)), device_, options_,
                                         std::make_shared<RunLog>(), shared_);
}

CompiledGraph& Segments::compiled_for(int segment, std::span<const Tensor* const> inputs) {
  std::unique_ptr<CompiledGraph> fresh;
  std::unique_lock lock{mutex_};
  if (!compiled_[segment]) {
    lock.unlock();
    fresh = make(routine_->segments[segment], inputs);
    lock.lock();
    if (!compiled_[segment]) compiled_[segment].swap(fresh);
  }
  CompiledGraph& compiled = *compiled_[segment];
  lock.unlock();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = compiled.graph().inputs[i];
    if (inputs[i] != nullptr && inputs[i]->dtype() != port.dtype)
      fail<InvalidType>("{} is {}, but was {} before", in_quotes(port.name), inputs[i]->dtype(), port.dtype);
  }
  return compiled;
}

std::vector<CompiledGraph*> Segments::compiled() const {
  std::vector<CompiledGraph*> reached;
  const std::scoped_lock lock{mutex_};
  for (const std::unique_ptr<CompiledGraph>& segment : compiled_) {
    if (segment) reached.push_back(segment.get());
  }
  return reached;
}

int64_t Segments::arena_bytes() const {
  if (shared_.contexts) return shared_.contexts->arena_bytes();
  int64_t bytes = 0;
  for (const CompiledGraph* segment : compiled()) bytes += segment->arena_bytes();
  return bytes;
}

bool Segments::make_room(int64_t bytes) const {
  if (weight_bytes() + arena_bytes() > bytes) shared_.contexts->free_idle_arenas();
  return weight_bytes() <= bytes;
}

}  // namespace baton
