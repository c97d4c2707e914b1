// All the routes of a Problem: those that the back end offers, and those that split it first.
#pragma once

#include "backend/backend.hpp"

namespace baton {

/// Simplifies `problem`, and lists its routes with the best predicted first. Beside the back end's own, a Matmul, Conv,
/// Pool or Attention gets sequences, whose pieces are launched and timed as one route:
///
/// - "NAME+stage" first copies each source that is not tidy into the workspace with a Map, or packs it so if it is
///   constant. A tidy source is a plain read, fully aligned. For a Matmul one of its last two axes has stride 1, and
///   the other strides are multiples of 16 bytes, padded if need be. For a Conv or Pool it is row-major.
/// - "NAME+split" also runs the core alone, into a tidy buffer of its accumulator's type, and then the outputs as a
///   Map. Only a family that takes neither the problem nor its staged form gets these.
/// - "NAME+patches" gathers each window of a Conv into one pixel, and runs a pointwise Conv. See `patches_of`.
/// - "pieces/..." runs an Attention as a product, a softmax and a product.
Offers routes_for(const Backend& backend, const Problem& problem);

/// "cuda.mma" for "cuda.mma/128x64x32+stage".
std::string_view family_of(std::string_view route);

}  // namespace baton
