// Fuses two problems into a Chain, and splits a Chain into them again.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// Fuses `product` with its consumer `follower`, whose input `link` must be exactly the product's output. The pair must
/// be a Matmul and a Reduce of its rows, or a Conv and a Pool: otherwise the result is nothing. The chain's inputs are
/// the product's and then the follower's, where the link's slot stays but is unused. The follower's scalars start at
/// `first_scalar`. With `keeps_link`, the product's output is stored too.
template <class Int>
std::optional<BasicProblem<Int>> chained(const BasicProblem<Int>& product, const BasicProblem<Int>& follower, int link,
                                         int first_scalar, bool keeps_link);

/// The two halves of a Chain. Both keep all the chain's inputs, in the same slots. The follower reads the link as one
/// extra, last input.
Problem product_of(const Problem& chain);
Problem follower_of(const Problem& chain);

}  // namespace baton
