#include "graph/interpreter/interpreter.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "routing/eager/eager.hpp"
#include "runtime/profiler_range.hpp"

namespace baton {

Interpreter::Interpreter(std::shared_ptr<const RecordedGraph> graph, const Device& device, const GraphOptions& options,
                         std::shared_ptr<RunLog> log, const SharedMemory& shared)
    : graph_(std::move(graph)),
      order_(graph_->execution_order()),
      log_(std::move(log)),
      segments_(graph_->name, graph_->routine, device, options, shared) {}

std::vector<Device> Interpreter::destinations(std::vector<const Tensor*> inputs, const StateLinks& state) const {
  for (const Link& link : state.links) inputs[link.input] = nullptr;
  std::erase(inputs, nullptr);
  const auto is_on_host = [](const Tensor* input) { return Internal::state(input->device()).is_host(); };
  const bool is_host_data = !inputs.empty() && std::ranges::all_of(inputs, is_on_host);
  std::vector<Device> devices(graph_->outputs.size(), is_host_data ? Device::cpu() : segments_.device());
  for (const Link& link : state.links) {
    if (link.output >= 0) devices[link.output] = segments_.device();
  }
  return devices;
}

/// Each is row-major, and shares no memory with an input, a constant or another output.
std::vector<Tensor> Interpreter::outputs_of(Frame& frame, const Data& results,
                                            std::span<const Device> destinations) const {
  std::vector<Tensor> outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Port& port = graph_->outputs[i];
    const auto* const result = std::get_if<Tensor>(&results[i]);
    if (result == nullptr) fail<Unsupported>("output {} is not a tensor", in_quotes(port.name));
    if (result->dtype() != segments_.routine().declared_output_dtypes[i].value_or(result->dtype()))
      fail<InvalidType>("output {} is declared, but its node gives {}", port, result->dtype());

    const auto shares_memory = [&](const Tensor& other) { return range_of(other).overlaps(range_of(*result)); };
    if (result->device() == destinations[i] && result->is_contiguous() && !result->is_read_only() &&
        std::ranges::none_of(outputs, shares_memory)) {
      outputs.push_back(*result);
    } else {
      frame.copy(*result, outputs.emplace_back(Tensor::empty(result->shape(), result->dtype(), destinations[i])));
    }
  }
  return outputs;
}

Tensors Interpreter::execute(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
                             const std::optional<CancelToken>& cancel, Stopwatch& watch) try {
  const std::vector<const Tensor*> given = graph_->match(inputs);
  const Stream* const callers_stream = options.stream ? &*options.stream : nullptr;
  StreamState& stream = stream_on(segments_.device(), callers_stream, "run");
  if (stream.queue().is_capturing()) {
    fail<Unsupported>("graph {} can't be captured: the host must read its data to find a shape or to take a branch",
                      in_quotes(graph_->name));
  }
  for (const auto& [name, value] : options.parameters)
    SideEffects{.parameters = {{seed_parameter, DType::i64}}}.check_parameter(name, value);
  const int64_t seed = options.parameters.empty() ? next_seed_++ : options.parameters.at(seed_parameter).integer();

  const ProfilerRange range{stream.device().backend(), graph_->name};
  const RunObserver nobody;
  Frame frame{segments_, given, callers_stream, seed, cancel, nobody};
  watch.start = stream.queue().record(Timing::on);
  const Data computed = frame.run(segments_.routine().main, {});
  frame.wait();
  const std::vector<Tensor> outputs = outputs_of(frame, computed, destinations(given, state));

  std::vector<Operand> operands;
  std::ranges::transform(outputs, std::back_inserter(operands), [](const Tensor& one) { return operand_of(one); });
  graph_->check_out(options.out, operands);
  Tensors results = options.out;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto [result, is_new] = results.try_emplace(graph_->outputs[i].name, outputs[i]);
    if (!is_new) frame.copy(outputs[i], result->second);
  }
  for (const Link& link : state.links) {
    if (link.output < 0 || given[link.input] == nullptr) continue;
    const auto& output = std::get<Tensor>(computed[link.output]);
    const Tensor& input = *given[link.input];
    if (Internal::address(output) == Internal::address(input) && output.shape() == input.shape() &&
        output.strides() == input.strides())
      results.erase(graph_->outputs[link.output].name);
  }
  watch.stop = stream.queue().record(Timing::on);
  stream.synchronize();
  log_->note_run(frame.launches(), frame.bytes_moved(), watch, true);
  return results;
} catch (const RunCancelled&) {
  throw;
} catch (...) {
  log_->note_failure();
  throw;
}

Tensors Interpreter::enqueue(const Tensors& inputs, const RunOptions& options, const std::optional<CancelToken>& cancel,
                             Stopwatch& watch, IndexChecks& /*checks*/) {
  return execute(inputs, options, {}, cancel, watch);
}

Tensors Interpreter::run(const Tensors& inputs, const RunOptions& options, const StateLinks& state,
                         const std::optional<CancelToken>& cancel) {
  Stopwatch watch;
  return execute(inputs, options, state, cancel, watch);
}

void Interpreter::observe(const Tensors& inputs, const RunObserver& observer) {
  const std::vector<const Tensor*> given = graph_->match(inputs);
  const std::optional<CancelToken> never;
  Frame frame{segments_, given, nullptr, next_seed_, never, observer};
  frame.run(segments_.routine().main, {});
  frame.wait();
}

}  // namespace baton
