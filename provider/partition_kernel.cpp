#include "partition_kernel.hpp"

#include <algorithm>

#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "graph/engine/executable.hpp"
#include "graph/recording/graph_editor.hpp"
#include "onnx/load.hpp"
#include "runtime/internal.hpp"

namespace baton::provider {
namespace {

Tensor tensor_at(const void* data, const Dims& shape, DType dtype) {
  const Buffer buffer = Buffer::wrap(Device::cpu(), const_cast<void*>(data), element_count(shape) * size_of(dtype));
  return Internal::tensor_over(buffer, dtype, row_major(shape));
}

bool has_shape(const Port& port, const Dims& shape) {
  const auto fits = [](const Extent& extent, int64_t size) { return extent.size < 0 || extent.size == size; };
  return !port.has_rank || std::ranges::equal(port.shape, shape, fits);
}

}  // namespace

PartitionKernel::PartitionKernel(std::string name, std::shared_ptr<const onnx::Model> model, const Settings& settings)
    : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION},
      name_(std::move(name)),
      model_(std::move(model)),
      settings_(settings) {
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext* /*context*/, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
    return guarded([&] { static_cast<PartitionKernel*>(self)->run(context); });
  };
  ReleaseState = [](OrtNodeComputeInfo* /*self*/, void* /*state*/) {};
}

void PartitionKernel::run(OrtKernelContext* context) {
  // ONNX Runtime would turn Python's KeyboardInterrupt into an error of its own.
  const NoInterrupts no_interrupts;
  Tensors inputs;
  bool has_inferred_shapes = true;
  for (std::size_t i = 0; i < model_->graph.inputs.size(); ++i) {
    const Port& port = model_->graph.inputs[i];
    const OrtValue* value = nullptr;
    check(ort().KernelContext_GetInput(context, i, &value));
    const HostTensor input{value};
    inputs.emplace(port.name, tensor_at(input.bytes.data(), input.shape, port.dtype).read_only());
    has_inferred_shapes &= has_shape(port, input.shape);
  }
  const auto allocate = [&](std::size_t output, const Dims& shape, DType dtype) {
    OrtValue* value = nullptr;
    void* data = nullptr;
    check(ort().KernelContext_GetOutput(context, output, shape.begin(), shape.size(), &value));
    check(ort().GetTensorMutableData(value, &data));
    return tensor_at(data, shape, dtype);
  };
  const Graph graph = graph_for(has_inferred_shapes, context);
  Internal::editor(graph).built("run")->run_into(inputs, std::cref(allocate));
}

Graph PartitionKernel::graph_for(bool has_inferred_shapes, const OrtKernelContext* context) {
  std::optional<Graph>& slot = has_inferred_shapes ? inferred_ : open_;
  const auto loaded = [&] {
    const std::scoped_lock lock{mutex_};
    return slot;
  };
  if (std::optional<Graph> graph = loaded()) return *std::move(graph);
  const std::scoped_lock turn{loading_};
  if (std::optional<Graph> graph = loaded()) return *std::move(graph);

  const auto model = std::make_shared<onnx::Model>(*model_);
  for (Port& port : model->graph.inputs) {
    if (!has_inferred_shapes) port = {.name = port.name, .dtype = port.dtype, .has_rank = false};
  }
  const GraphOptions options = settings_.graph_options(context);
  log_to_session(*get(ort().KernelContext_GetLogger, context), ORT_LOGGING_LEVEL_INFO,
                 formatted("{} runs on {} in {}{}", name_, settings_.device(), options.precision,
                           options.threads ? " with " + counted(*options.threads, "thread", "threads") : ""));
  Graph graph = onnx::graph_of(model, name_, settings_.device(), options);
  const std::scoped_lock lock{mutex_};
  slot = graph;
  return graph;
}

}  // namespace baton::provider
