// `baton::load`, for a caller who must know which files a model is made of.
#pragma once

#include "baton/graph.hpp"

namespace baton::onnx {

struct Loaded {
  Graph graph;
  std::vector<std::string> weight_files;  ///< Relative to the model's folder.
};

Loaded load(const std::filesystem::path& path, const Device& device, GraphOptions options);

}  // namespace baton::onnx
