// The canonical form in which back ends see a Problem.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// The same computation on the same addresses, slots and scalars, with as few axes as its strides allow:
///
/// - Every axis of extent 1 has stride 0.
/// - A Map's axes are sorted as its first output lies in memory, and merged. It has at least one.
/// - A Reduce's kept axes are merged, and so are its reduced ones. It has at least one of each.
/// - A Matmul's batch axes are merged, and join m where `b` is the same for every batch.
/// - A Pool's height and width are swapped if the height lies closer in memory.
///
/// No axes are merged where an Expr uses `index`.
template <class Int = int64_t>
BasicProblem<Int> simplify(BasicProblem<Int> problem);

/// Makes axis `order[i]` of a Map its axis `i`.
void permute_map(Problem& map, const Dims& order);

/// Swaps two axes in the shape, the outputs and every input that is read. The caller must update the kind's own fields,
/// such as its sources' shapes.
void swap_axes(Problem& problem, int first, int second);

}  // namespace baton
