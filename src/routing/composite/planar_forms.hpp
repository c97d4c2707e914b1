// The convolutions of a planar (NCHW) image that a GPU can run without transposing it.
#pragma once

#include "routing/composite/splitter.hpp"

namespace baton {

/// A 1x1 Conv with a planar image or result is a Matmul whose pixels are contiguous. Tensor cores can read those in 16
/// bits, and write them in any dtype. This gives that Matmul, with the same operands in the same order, if the problem
/// is such a Conv.
std::optional<Problem> as_planar_matmul(const Problem& problem);

/// Whether the problem is a Conv whose narrow groups, or only group, are worth running plane by plane: it is planar
/// already, or its groups suit neither vectors of channels nor tensor cores.
bool suits_planes(const Problem& problem);

/// Makes the image and the result of the splitter's core planar, with a Map for each that is not.
void stage_planes(Splitter& splitter);

}  // namespace baton
