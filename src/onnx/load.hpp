// `baton::load`, for a caller who also needs the model's files, as Python does to pickle it.
#pragma once

#include "baton/graph.hpp"
#include "onnx/model_files.hpp"

namespace baton::onnx {

struct Loaded {
  Graph graph;
  std::vector<SavedFile> files;  ///< The model's own file, and then its external weights.
};

Loaded load(const ModelSource& source, const Device& device, GraphOptions options);

}  // namespace baton::onnx
