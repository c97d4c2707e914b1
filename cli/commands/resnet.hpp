// ResNet-50 with seeded weights, written once in the public ops: it runs on real tensors and records on a graph's.
#pragma once

#include <functional>

#include "baton/tensor.hpp"

namespace baton::cli {

/// Gives the model's weight number `index`. `make` computes it, in f32 on the host.
using WeightSource = std::function<Tensor(int index, const std::function<Tensor()>& make)>;

/// From images [n, 3, 224, 224] to logits [n, 1000].
Tensor resnet50(const Tensor& images, const WeightSource& weights);

}  // namespace baton::cli
