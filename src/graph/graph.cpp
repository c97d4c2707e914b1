#include "baton/graph.hpp"

#include "graph/sketch.hpp"
#include "routing/eager.hpp"

namespace baton {

Graph::Graph(std::string name, const Device& device, GraphOptions options)
    : sketch_(std::make_shared<Sketch>(std::move(name), device, std::move(options))) {}

Tensor Graph::input(std::string name, std::vector<Extent> shape, DType dtype) {
  return sketch_->add_input({std::move(name), dtype, std::move(shape)});
}

Tensor Graph::constant(const Tensor& tensor) { return sketch_->add_constant(tensor); }

void Graph::output(std::string name, const Tensor& tensor) { sketch_->add_output(std::move(name), tensor); }

void Graph::build() { sketch_->build(); }

bool Graph::is_built() const { return sketch_->executable() != nullptr; }

Tensors Graph::run(const Tensors& inputs, const RunOptions& options) const {
  Tensors outputs = sketch_->built("run")->enqueue(inputs, options);
  StreamState& stream = stream_on(device(), options.stream ? &*options.stream : nullptr, "run");
  if (!stream.queue().is_capturing()) stream.synchronize();
  return outputs;
}

GraphExplanation Graph::explain(const Tensors& inputs) const { return sketch_->built("explain")->explain(inputs); }

const std::string& Graph::name() const { return sketch_->name(); }

const Device& Graph::device() const { return sketch_->device(); }

std::vector<Port> Graph::inputs() const { return sketch_->inputs(); }

std::vector<Port> Graph::outputs() const { return sketch_->outputs(); }

}  // namespace baton
