// `baton::load`, for a caller who also needs the model's files, as Python does to pickle it, or who has no file.
#pragma once

#include "baton/graph.hpp"
#include "onnx/model.hpp"

namespace baton::onnx {

struct Loaded {
  Graph graph;
  std::vector<SavedFile> files;  ///< The model's own file, and then its external weights.
};

Loaded load(const ModelSource& source, const Device& device, GraphOptions options);

/// The built graph of a model that has no missing features.
Graph graph_of(const std::shared_ptr<Model>& model, std::string name, const Device& device, GraphOptions options);

}  // namespace baton::onnx
