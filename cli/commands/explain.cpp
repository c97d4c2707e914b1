#include "baton/ops.hpp"
#include "baton/orchestrator.hpp"
#include "common.hpp"
#include "model_inputs.hpp"

namespace baton::cli {
namespace {

Dims sizes_at(const Request& request, std::size_t index, int count, std::size_t word_count, std::string_view usage) {
  const Dims sizes = request.subject.size() == word_count ? parse_sizes(request.subject[index]) : Dims{};
  if (sizes.size() != count) fail("expected {}", usage);
  return sizes;
}

Explanation explain_op(const Request& request) {
  const Device device = device_of(request);
  const DType dtype = parse_dtype(request.dtype);
  const GraphOptions options = graph_options_of(request);
  const CallOptions settings{.route = options.route, .tuning = options.tuning};
  if (request.subject.front() == "matmul") {
    const Dims mnk = sizes_at(request, 1, 3, 2, "matmul MxNxK");
    const Tensor a = Tensor::empty({mnk[0], mnk[2]}, dtype, device);
    const Tensor b = Tensor::empty({mnk[2], mnk[1]}, dtype, device);
    return baton::explain([&](const CallOptions& call) { matmul(a, b, {.precision = options.precision}, call); },
                          settings);
  }
  const Dims nchw = sizes_at(request, 1, 4, 3, "conv NxCxHxW OxRxS");
  const Dims ors = sizes_at(request, 2, 3, 3, "conv NxCxHxW OxRxS");
  const auto channels_last = [&](const Dims& shape) {
    return Tensor::empty(shape, dtype, device).permute({0, 3, 1, 2});
  };
  const Tensor image = channels_last({nchw[0], nchw[2], nchw[3], nchw[1]});
  const Tensor filter = channels_last({ors[0], ors[1], ors[2], nchw[1] / std::max<int64_t>(request.groups, 1)});
  const Conv2dOptions geometry{
      .stride = request.stride, .padding = request.padding, .groups = request.groups, .precision = options.precision};
  return baton::explain([&](const CallOptions& call) { conv2d(image, filter, std::nullopt, geometry, call); },
                        settings);
}

}  // namespace

int explain(const Request& request) {
  if (request.subject.front() == "matmul" || request.subject.front() == "conv") {
    const Explanation why = explain_op(request);
    print("{}", request.json ? to_json(why) + '\n' : to_string(why));
    return 0;
  }
  if (request.subject.size() != 1) fail("expected MODEL.onnx, matmul MxNxK, or conv NxCxHxW OxRxS");
  const Graph model = load(request.subject.front(), device_of(request), graph_options_of(request));
  const GraphExplanation why = model.explain(inputs_for(model, request).tensors);
  if (request.json) {
    print("{}\n", to_json(why));
    return 0;
  }
  for (const StepExplanation& step : why.steps) {
    if (!request.brief) print("{} ({}): {}\n", escaped(step.name), joined(step.ops, "+"), step.route);
  }
  print("{}", why);
  return 0;
}

}  // namespace baton::cli
