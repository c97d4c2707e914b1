// A write into a KV cache at positions that are data, as in ONNX's TensorScatter.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// A copy of the cache with the update written along `axis`, from each row's own start on. Operands: the cache, the
/// update, and the starts [batch]. The result has `length` positions, and zeros where neither has any.
struct CacheUpdate {
  static constexpr std::string_view name = "cache_update";

  int axis = 0;
  SymInt length = 0;
  bool is_circular = false;

  SymLowered lower(SymOperands operands) const;

  /// The op that lowered to `problem`, if the problem is still as it was made.
  static std::optional<CacheUpdate> of(const SymProblem& problem);
};

}  // namespace baton::lower
