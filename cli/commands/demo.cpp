#include "check/graph_reference.hpp"
#include "common.hpp"
#include "core/table.hpp"
#include "resnet.hpp"
#include "routing/routes.hpp"

namespace baton::cli {
namespace {

/// Eager ops have no autocast. For a fair comparison, this casts the weights and the image to 16 bits wherever the
/// graph would.
double seconds_op_by_op(const Tensor& image, Precision precision) {
  const bool is_narrow =
      image.device() != Device::cpu() && (precision == Precision::f16 || precision == Precision::bf16);
  const DType dtype = is_narrow ? parse_dtype(to_string(precision)) : DType::f32;
  std::map<int, Tensor> weights;
  const WeightSource resident = [&](int index, const std::function<Tensor()>& make) {
    if (!weights.contains(index)) weights.emplace(index, make().to(dtype).to(image.device()));
    return weights.at(index);
  };
  const Tensor input = image.to(dtype);
  return median_seconds([&] {
    resnet50(input, resident);
    image.device().stream().synchronize();
  });
}

}  // namespace

int run_demo(const Request& request) {
  const Device device = device_of(request);
  GraphOptions options = graph_options_of(request);
  if (request.precision.empty() && device != Device::cpu()) options.precision = Precision::f16;
  if (!request.json) {
    print("ResNet-50 at batch 1 in {}. Its weights and its input are seeded, not trained.\ndevice       {} ({})\n",
          options.precision, device, device.hardware());
  }

  Graph graph{"resnet50", device, options};
  const WeightSource constants = [&](int, const std::function<Tensor()>& make) { return graph.constant(make()); };
  graph.output("logits", resnet50(graph.input("image", {1, 3, 224, 224}), constants));
  graph.build();
  const Tensors inputs{{"image", seeded_tensor({1, 3, 224, 224}, DType::f32, 1000).to(device)}};
  const Tensor logits = graph.run(inputs).at("logits");
  const double graph_seconds = median_seconds([&] { graph.run(inputs); });
  const double eager_seconds = seconds_op_by_op(inputs.at("image"), options.precision);

  std::map<std::string, int> routes;
  const GraphExplanation plan = graph.explain();
  for (const StepExplanation& step : plan.steps) ++routes[step.route.chosen];
  if (!request.json) {
    if (request.steps) print("{}", plan);
    std::vector<Row> rows;
    rows.reserve(routes.size());
    for (const auto& [name, count] : routes) rows.push_back({formatted("{} x", count), name});
    print("routes\n{}op by op     {}\nas a graph   {}\n", format_table(rows, "rl"), format_seconds(eager_seconds),
          format_seconds(graph_seconds));
  }

  const double error = relative_error(logits, reference_outputs(graph, inputs).at("logits"));
  const double allowed = options.precision == Precision::f32 ? 1e-4 : 2e-2;
  if (request.json) {
    print_json({{"model", "resnet50"},
                {"weights", "seeded"},
                {"device", device.id()},
                {"precision", to_string(options.precision)},
                {"routes", routes},
                {"op_by_op_microseconds", eager_seconds * 1e6},
                {"graph_microseconds", graph_seconds * 1e6},
                {"relative_error", error}});
  } else {
    print("error        {:.2g} against the float64 reference, as a relative norm ({:.0e} is allowed)\n", error,
          allowed);
  }
  return error <= allowed ? 0 : 1;
}

}  // namespace baton::cli
