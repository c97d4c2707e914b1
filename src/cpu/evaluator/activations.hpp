// Recognises the activations that have a kernel of their own, which is about twice as fast as one for each function.
#pragma once

#include <optional>

#include "cpu/kernels/kernels.hpp"

namespace baton::cpu {

struct FoundActivation {
  Activation activation;
  std::vector<int> arguments;  ///< Instructions.
};

std::optional<FoundActivation> activation_at(const Listing& listing, int instruction);

}  // namespace baton::cpu
