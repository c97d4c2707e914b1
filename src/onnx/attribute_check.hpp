// What Baton refuses among a node's attributes. It needs no shapes, so it is known when a model is loaded.
#pragma once

#include "onnx/model.hpp"

namespace baton::onnx {

/// A phrase for each attribute, or value of one, that the node's operator lacks, such as "attribute x of Add". A
/// value that a function's caller supplies is judged once it is bound. The operator must exist.
std::vector<std::string> refused_attributes(const Node& node);

}  // namespace baton::onnx
