// `baton::load`, for a caller who also needs the model's files, as Python does to pickle it, or who has no file.
#pragma once

#include "baton/graph.hpp"
#include "onnx/model.hpp"

namespace baton::onnx {

/// The inputs that a caller gives. An initializer that is also listed as an input is a plain weight before IR
/// version 4. From then on it is the input's default value.
std::vector<Port> ports_of_inputs(const Model& model);

struct Loaded {
  Graph graph;
  std::vector<SavedFile> files;  ///< The model's own file, and then its external weights.
};

Loaded load(const ModelSource& source, const Device& device, GraphOptions options);

/// The built graph of a model that has no missing features.
Graph graph_of(const std::shared_ptr<Model>& model, std::string name, const Device& device, GraphOptions options);

}  // namespace baton::onnx
