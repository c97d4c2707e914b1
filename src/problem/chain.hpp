// Fuses two problems into a Chain, and splits a Chain into them again.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// Fuses `leader` with its consumer `follower`, whose input `link` must start at the leader's output. The result is
/// nothing unless the pair is one that a Chain can hold. The chain's inputs are the leader's and then the follower's,
/// where the link's slot stays but is unused. The follower's scalars start at `first_scalar`. With `keeps_link`, the
/// leader's output is stored too.
template <class Int>
std::optional<BasicProblem<Int>> chained(const BasicProblem<Int>& leader, const BasicProblem<Int>& follower, int link,
                                         int first_scalar, bool keeps_link);

/// The two halves of a Chain. Both keep all the chain's inputs, in the same slots. The follower reads the link as one
/// extra, last input. A link that is kept is an output of the follower too, unless the leader is a prologue.
Problem leader_of(const Problem& chain);
Problem follower_of(const Problem& chain);

/// The half that multiplies: the follower after a prologue, and otherwise the leader.
Problem core_of(const Problem& chain);

/// The Map before an Attention, over the shape of the queries with their last axis split in two, as the halves of a
/// rotary embedding are. Nothing for another Chain, or if strides can't say that.
std::optional<Problem> prologue_over_queries(const Problem& chain);

/// Such a Chain as an Attention with the same operands, whose queries' Expr loads what the Map reads.
std::optional<Problem> with_computed_queries(const Problem& chain);

}  // namespace baton
