// The forms that ONNX's QuantizeLinear has in an Expr. The importer builds them, and passes and routes look for them.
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

/// `min(max(steps + zero_point, -largest), largest)`, with the largest finite number of `dtype`, which is fp8.
Expr saturated_for_fp8(const Expr& steps, const Expr& zero_point, DType dtype);

/// The sum, if `codes` is a cast of that form to its fp8.
std::optional<Expr> quantised_to_fp8(const Expr& codes);

constexpr double largest_fp8(DType dtype) { return dtype == DType::f8e4m3 ? 448 : 57344; }

/// The identities of the nodes that round in quantising to bytes, and of those that cast such codes. These are
/// discontinuous, but an error far below a step moves a code by one step at most.
std::vector<const void*> quantising_nodes(std::span<const Expr> roots);

}  // namespace baton
