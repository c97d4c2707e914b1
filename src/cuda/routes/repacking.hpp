// Copies of an input in the layout that a kernel wants.
//
// Usually each route repacks for itself. A constant that is `shared_by_shapes` must be held in one format, whichever
// routes the shapes pick. Every repacked layout is still a strided view of the same elements, so such a constant is
// repacked before any family sees the problem, and all families, the vendors' too, then read it through its strides.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

struct Repacking {
  int input = 0;
  std::string format;  ///< As `Packing::format`.

  /// The copy is a Map: `value`, which reads the input as `view`, is stored as `copy`.
  Operand view;
  Expr value;
  Operand copy;

  Layout seen;  ///< Where the copy has each of the input's elements.

  /// Makes the problem read the copy.
  void apply_to(Problem& problem) const;
};

/// Adds the copy to the sequence, and makes the spec read it. A constant is packed once, and anything else is copied
/// into the workspace at each launch.
void repack(KernelSequence& sequence, KernelSpec& spec, const Repacking& repacking);

/// Tensor cores transpose only 16-bit elements. This is the K-major copy of any other source of a Matmul, if tensor
/// cores could take it and it is not K-major already.
std::optional<Repacking> k_major_copy(const Gpu& gpu, const Problem& problem, int source);

/// A depthwise Conv's filters as [r, s, member of the group, channels], so that the weights of one tap are a vector.
Repacking filter_by_tap(const Problem& problem);

/// A Conv's filters as the stem kernel reads them, if that kernel can take the Conv.
std::optional<Repacking> stem_filter(const Gpu& gpu, const Problem& problem);

/// The one format of each shared constant that the best family for it would repack.
std::vector<Repacking> shared_formats(const Gpu& gpu, const Problem& problem);

}  // namespace baton::cuda
