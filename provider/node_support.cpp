#include "node_support.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/cutting/origins.hpp"
#include "onnx/host/host_operators.hpp"
#include "onnx/importer.hpp"
#include "onnx/support.hpp"
#include "onnx/tensor_data.hpp"
#include "problem/cost.hpp"

namespace baton::provider {
namespace {

// Round figures for ONNX Runtime on one x86 core. They only have to tell a negligible partition from a real one.
constexpr double seconds_per_node = 0.5e-6;
constexpr double product_operations_per_second = 50e9;
constexpr double bytes_per_second = 20e9;

/// What stands in for an unknown rank and for a free extent.
struct Guess {
  int rank;
  int64_t extent;
};
constexpr auto guesses = std::to_array<Guess>({{3, 16}, {4, 16}, {2, 16}, {3, 1}, {4, 1}, {2, 1}, {5, 1}, {1, 1}});

/// A list, such as the sizes of a Resize, is as long as the guessed rank.
Dims example_shape(const Port& port, Guess guess, bool is_list) {
  const int64_t free = is_list ? guess.rank : guess.extent;
  std::vector<int64_t> shape(port.has_rank ? 0 : (is_list ? 1 : guess.rank), free);
  for (const Extent& extent : port.shape) shape.push_back(extent.size >= 0 ? extent.size : free);
  return Dims{shape};
}

Value example_input(Builder& builder, const SourceNode& source, int number, Guess guess) {
  const SourceValue& input = source.inputs[number];
  if (input.port.name.empty()) return {};
  if (input.constant) return builder.constant(*input.constant);
  const bool is_list = onnx::needs_elements(source.node, number);
  const Dims shape = example_shape(input.port, guess, is_list);
  if (!is_list) return builder.input(number, symbolic(Operand{row_major(shape), input.port.dtype}));
  if (element_count(shape) > KnownValues::most_sizes)
    fail<Unsupported>("a list of more than {} sizes that is not a constant", KnownValues::most_sizes);
  return builder.constant(onnx::snapshot_of(shape, input.port.dtype, std::vector<int64_t>(element_count(shape), 1)));
}

void check_results(const SourceNode& source, const onnx::Items& results) {
  for (std::size_t i = 0; i < source.outputs.size(); ++i) {
    const Port& port = source.outputs[i].port;
    if (!source.outputs[i].is_read) continue;
    if (i >= results.size() || !onnx::is_present(results[i])) fail<Unsupported>("its optional output {}", i);
    if (onnx::tensor_in(results[i], port.name).dtype != port.dtype) fail<Unsupported>("an output of {}", port.dtype);
  }
}

/// Returns the estimated time of the node's steps.
double import_example(const SourceNode& source, const onnx::Model& model, Guess guess) {
  Builder builder;
  onnx::Items inputs;
  for (int i = 0; i < std::ssize(source.inputs); ++i) inputs.emplace_back(example_input(builder, source, i, guess));
  onnx::import_part(model, builder, [&](const onnx::ImportNode& import) {
    check_results(source, import(source.node, {.opset = model.opset}, inputs));
  });
  double seconds = 0;
  for (const Step& step : builder.program().steps) {
    if (step.command) continue;
    const Cost cost = cost_of(pinned(step.problem));
    seconds += (cost.product_operations / product_operations_per_second) + (cost.bytes / bytes_per_second);
  }
  return seconds;
}

NodeSupport import_examples(const SourceNode& source, const onnx::Model& model) {
  // If no guess fits, its weights are taken to be those of a product with a few rows.
  NodeSupport support{.seconds = static_cast<double>(model.stored_bytes * guesses.front().extent) /
                                 product_operations_per_second};
  for (const Guess& guess : guesses) {
    try {
      return {.seconds = import_example(source, model, guess)};
    } catch (const NeedsValues&) {
      return support;  // The interpreter runs it.
    } catch (const Unsupported& error) {
      support.refusal = support.refusal.value_or(error.what());
    } catch (const InvalidType& error) {
      support.refusal = support.refusal.value_or(error.what());
    } catch (const InvalidArgument& error) {
      const auto is_guessed = [](const SourceValue& input) {
        return !input.constant && (!input.port.has_rank || std::ranges::count(input.port.shape, -1, &Extent::size) > 0);
      };
      const auto is_list = [&](const SourceValue& input) {
        return !input.constant && onnx::needs_elements(source.node, &input - source.inputs.data());
      };
      if (std::ranges::none_of(source.inputs, is_guessed) && std::ranges::none_of(source.inputs, is_list))
        return {.refusal = error.what()};
    }
  }
  return support;
}

NodeSupport support_for_subgraphs(const SourceNode& source, int64_t opset) {
  constexpr double guessed_iterations = 16;
  try {
    onnx::host_kernel_for(source.node, opset);
  } catch (const Error& error) {
    return {.refusal = error.what()};
  }
  NodeSupport whole;
  for (const SourceGraph& subgraph : source.subgraphs) {
    for (const SourceNode& inner : subgraph.nodes) {
      const NodeSupport support = support_for(inner, subgraph.opset);
      if (support.refusal) return {.refusal = "in its subgraph, " + *support.refusal};
      whole.seconds += support.seconds * (source.node.op_type == "If" ? 1 : guessed_iterations);
    }
  }
  return whole;
}

std::optional<std::string> obstacle_in(const SourceNode& source) {
  for (const auto* values : {&source.inputs, &source.captures, &source.outputs}) {
    for (const SourceValue& value : *values) {
      if (value.obstacle && (value.is_read || values != &source.outputs)) return value.obstacle;
    }
  }
  return source.obstacle;
}

}  // namespace

NodeSupport support_for(const SourceNode& source, int64_t opset) {
  if (source.is_partition) return {.seconds = std::numeric_limits<double>::infinity()};
  if (std::optional<std::string> obstacle = obstacle_in(source)) return {.refusal = std::move(obstacle)};

  onnx::Model model{.opset = opset, .graph = {.nodes = {source.node}}};
  for (auto& [name, attribute] : model.graph.nodes.front().attributes) attribute.graph = nullptr;
  for (const SourceValue& input : source.inputs)
    model.stored_bytes += input.constant ? input.constant->constant->size() : 0;
  if (const auto missing = onnx::missing_features(model); !missing.empty()) return {.refusal = joined(missing)};

  NodeSupport support;
  if (!source.subgraphs.empty()) {
    support = support_for_subgraphs(source, opset);
  } else if (std::ranges::all_of(source.inputs, &SourceValue::is_tensor) &&
             std::ranges::all_of(source.outputs, &SourceValue::is_tensor)) {
    support = import_examples(source, model);
  }
  support.seconds += seconds_per_node;
  return support;
}

double example_bytes(const SourceValue& value) {
  double bytes = size_of(value.port.dtype);
  for (const int64_t extent : example_shape(value.port, guesses.front(), false)) bytes *= static_cast<double>(extent);
  return bytes;
}

}  // namespace baton::provider
