// `simplify` merges no axes of a Map that loads. But most such Maps move data along one axis and keep the others as
// they are, as a Concat or a Gather of channels does. Merging those gives the evaluator long rows.
#pragma once

#include "problem/problem.hpp"

namespace baton::cpu {

/// The same Map, in which an axis that can join the next one has an extent of 1. The Exprs stay as they are.
Problem with_loaded_axes_merged(Problem map);

/// The strides of a read, or of a load along the axes whose position it takes as it is or with a shift, such as a
/// Resize's channels. Along the others they are 0.
Dims strides_of(const Problem& problem, const Listing& listing, const Instruction& access);

}  // namespace baton::cpu
