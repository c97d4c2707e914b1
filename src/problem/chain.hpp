// Makes a Chain of two problems, and takes it apart again.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// `follower`, whose input `link` is all that `product` writes, joined to that product. They must be a Matmul and a
/// Reduce of its rows, or a Conv and a Pool. The chain has the product's inputs and then the follower's, of which the
/// link is left unused, and its follower's scalars start at `first_scalar`. Nothing if they don't fit.
template <class Int>
std::optional<BasicProblem<Int>> chained(const BasicProblem<Int>& product, const BasicProblem<Int>& follower, int link,
                                         int first_scalar, bool keeps_link);

/// These two have all the chain's inputs, in their slots. The follower has the link as one more.
Problem product_of(const Problem& chain);
Problem follower_of(const Problem& chain);

}  // namespace baton
