// Serves one model from several threads, each with its own stream and its own requests.
//
//     example_serve [MODEL.onnx]
#include <baton/baton.hpp>
#include <future>
#include <iostream>

namespace {

baton::Graph small_model() {
  baton::Graph graph{"layer"};
  const baton::Tensor weight = graph.constant(baton::Tensor::full({8, 64}, 0.5, baton::DType::f32));
  graph.output("scores", baton::softmax(baton::linear(graph.input("x", {"batch", 64}), weight)));
  graph.build();
  return graph;
}

/// Zeros, with each axis that is not fixed as long as `size`.
baton::Tensors request_for(const baton::Graph& model, std::int64_t size) {
  baton::Tensors request;
  for (const baton::Port& port : model.inputs()) {
    baton::Dims shape;
    for (const baton::Extent& extent : port.shape) shape.push_back(extent.size < 0 ? size : extent.size);
    if (!port.is_optional) request.emplace(port.name, baton::Tensor::full(shape, 0, port.dtype));
  }
  return request;
}

}  // namespace

int main(int argc, char** argv) try {
  const baton::Graph model = argc > 1 ? baton::load(argv[1]) : small_model();
  const auto serve = [&] {
    const baton::Stream stream{model.device()};
    for (int i = 0; i < 20; ++i) model.run(request_for(model, 1 + (i % 3)), {.stream = stream});
  };
  std::array<std::future<void>, 4> workers;
  for (auto& worker : workers) worker = std::async(std::launch::async, serve);
  for (auto& worker : workers) worker.get();
  const baton::GraphStatistics statistics = model.statistics();
  std::cout << statistics.runs << " requests on " << model.device().id() << ", " << statistics.mean_microseconds
            << " µs each\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
