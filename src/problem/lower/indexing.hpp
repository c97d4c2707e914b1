// Ops that lower to a Map which computes where it reads.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// No operands. Scalars: the first value and the step.
struct Arange {
  int64_t count = 0;
  DType dtype = DType::i64;
  std::array<char, 7> unused{};

  Lowered lower(Operands operands) const;
};

/// The result is laid out as the first operand.
struct Concat {
  int64_t axis = 0;

  Lowered lower(Operands operands) const;
};

/// NumPy's `take`. Operands: the data and the indices, of which negative ones count from the end. One that is out of
/// range gives 0, so the caller checks them.
struct Gather {
  int64_t axis = 0;

  Lowered lower(Operands operands) const;
};

}  // namespace baton::lower
