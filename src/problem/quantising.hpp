// The one form that ONNX's QuantizeLinear has in an Expr. The importer builds it, and passes and routes look for it.
#pragma once

#include "problem/expr.hpp"

namespace baton {

/// `min(max(round(steps) + zero_point, lowest), highest)`, all in f32.
struct Quantising {
  Expr steps;
  Expr zero_point;
  double lowest = 0;
  double highest = 0;

  Expr codes() const;
};

/// The parts of `codes`, if it quantises to the whole range of u8 or of i8.
std::optional<Quantising> quantising_to_bytes(const Expr& codes);

/// The identities of the nodes that round in quantising to bytes, and of those that cast such codes. These are
/// discontinuous, but an error far below a step moves a code by one step at most.
std::vector<const void*> quantising_nodes(std::span<const Expr> roots);

}  // namespace baton
