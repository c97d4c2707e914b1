// Helpers that the fusion passes share.
#pragma once

#include <optional>

#include "graph/ir/program.hpp"

namespace baton {

/// A step's share of the fusion budget: its op count, which `GraphOptions::fusion_depth` limits, and the depth of its
/// Exprs, which is limited so that recursive traversals can't overflow the stack.
struct FusionCost {
  explicit FusionCost(const Step& step);

  FusionCost operator+(FusionCost other) const {
    other.ops += ops;
    other.nesting += nesting;
    return other;
  }
  bool exceeds(int fusion_depth) const {
    constexpr int most_nesting = 1024;
    return ops > fusion_depth || nesting > most_nesting;
  }

  int ops;
  int nesting = 0;
};

// Reasons why two steps were not fused, for `GraphAnalysis::near_misses`.
inline constexpr const char* too_deep = "the fused step would have more ops than the fusion depth";
inline constexpr const char* too_many_operands =
    "the fused step would have more tensors or numbers than a kernel takes";
inline constexpr const char* has_other_readers = "its result is needed elsewhere too";
inline constexpr const char* is_held_in_place =
    "a dependency, or a tensor that the graph writes, holds it in its place";
inline constexpr const char* names_a_route = "one of them names a route of its own";
inline constexpr const char* views_differ = "strides can't say how the second reads the first";

/// At all sizes.
inline bool is_unpadded(const SymWindow& window) {
  const auto& [size, stride, dilation, before, after] = window;
  return is_zero(before[0]) && is_zero(before[1]) && is_zero(after[0]) && is_zero(after[1]);
}

/// The value that a fused reader sees in place of storing and loading `output`. Rounding to 16 bits is left out, so a
/// fused step is at least as exact as its parts.
Expr as_if_stored(const SymOutput& output);
/// The output's value without a last cast, if storing it does the same.
Expr before_storing(const SymOutput& output);
/// The argument of `node` if `node` is a cast to the dtype that the argument already has. Otherwise nothing.
std::optional<Expr> without_noop_cast(const Expr& node);
/// Completes fusing `later` into `fused`: takes its outputs, op names and explicit dependencies, then calls
/// `finish_fusing`.
void absorb_consumer(Step& fused, const Step& later);
/// Drops a fused step's unused inputs and scalars, and the name "output" from its list of ops if it has others.
void finish_fusing(Step& step);

}  // namespace baton
