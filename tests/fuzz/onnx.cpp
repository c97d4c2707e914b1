// A model is read, planned and, if it is small, run.
#include "baton/baton.hpp"
#include "check/graph_reference.hpp"
#include "core/layout.hpp"
#include "scratch.hpp"

namespace baton::fuzz {
namespace {

constexpr int64_t most_bytes = 4 << 20;
constexpr double most_microseconds = 2000;

void run_if_small(const Graph& model) {
  Tensors inputs;
  for (const Port& port : model.inputs()) {
    Dims shape;
    for (const Extent& extent : port.shape) shape.push_back(extent.size < 0 ? 2 : extent.size);
    if (element_count(shape) > most_bytes / 64) return;
    inputs.emplace(port.name, seeded_tensor(shape, port.dtype, inputs.size(), 0, 4));
  }
  double floor = 0;
  const GraphExplanation plan = model.explain(inputs);
  for (const auto& step : plan.steps) floor += step.route.floor_microseconds;
  if (floor < most_microseconds) model.run(inputs);
}

}  // namespace

void try_input(std::string_view bytes) {
  static const std::filesystem::path weights = saved("weights.bin", std::string(4096, '\1'));
  try {
    run_if_small(load(saved("model.onnx", bytes), Device::cpu(), {.tuning = Tuning::off, .memory_limit = most_bytes}));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
}

}  // namespace baton::fuzz
