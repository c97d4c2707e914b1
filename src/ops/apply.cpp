#include "ops/apply.hpp"

#include "core/text.hpp"
#include "runtime/internal.hpp"
#include "runtime/recorder.hpp"

namespace baton {

std::vector<Size> extents_of(const Tensor& tensor) {
  std::vector<Size> sizes;
  sizes.reserve(tensor.rank());
  for (int axis = 0; axis < tensor.rank(); ++axis) sizes.push_back(tensor.extent(axis));
  return sizes;
}

void check_recordable(std::string_view op, const CallOptions& options) {
  if (options.stream || !options.device.empty() || options.orchestrator != nullptr || options.explanation != nullptr)
    fail("{}: on a graph's tensors it takes no stream, device, orchestrator or explanation. Those are the graph's", op);
}

Tensor record(const OpCall& call, Lowering lower, const CallOptions& options, std::optional<Precision> precision) {
  check_recordable(call.name, options);
  RecordedOp op{.name = call.name,
                .lower = std::move(lower),
                .scalars = {call.scalars.begin(), call.scalars.end()},
                .out = options.out,
                .route = options.route,
                .tuning = options.tuning,
                .precision = precision};
  for (const Tensor* input : call.inputs) op.inputs.push_back(*input);
  const auto recorded = std::ranges::find_if(op.inputs, &Tensor::is_recorded);
  const std::shared_ptr<Recorder> recorder =
      Internal::value(recorded != op.inputs.end() ? *recorded : op.out.value())->recorder();
  return recorder->record(std::move(op));
}

}  // namespace baton
