// What the passes that make one step of several share.
#pragma once

#include <optional>

#include "graph/ir/program.hpp"

namespace baton {

/// What a step uses up of `GraphOptions::fusion_depth`, and of the stack in whatever walks its Exprs.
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

// Why two steps stay apart.
inline constexpr const char* too_deep = "the fused step would have more ops than the fusion depth";
inline constexpr const char* too_many_operands =
    "the fused step would have more tensors or numbers than a kernel takes";
inline constexpr const char* has_other_readers = "its result is needed elsewhere too";
inline constexpr const char* is_held_in_place =
    "a dependency, or a tensor that the graph writes, holds it in its place";
inline constexpr const char* names_a_route = "one of them names a route of its own";
inline constexpr const char* views_differ = "strides can't say how the second reads the first";

/// What a reader gets of `output`, if it is computed in place and not stored. Rounding to 16 bits is left out, so a
/// fused step is at least as exact as its parts.
Expr as_if_stored(const SymOutput& output);
/// The output's value without a last cast, if storing it does the same.
Expr before_storing(const SymOutput& output);
/// `node`, or its argument if it is a cast that has come to change nothing.
std::optional<Expr> without_idle_cast(const Expr& node);
/// Gives `fused` the outputs and the place in the order of `later`, whose Exprs it has taken in, and tidies it.
void take_over(Step& fused, const Step& later);
/// Tidies a step whose Exprs were put together from several.
void finish_fusing(Step& step);

}  // namespace baton
