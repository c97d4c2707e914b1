// Scaled dot-product attention.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

/// Operands: the queries [..., m, d], the keys [..., n, d] and the values [..., n, e], and then any masks, each of
/// which broadcasts to [..., m, n]. A boolean mask is true where a key is attended to, and any other is added to the
/// scores. Scalars: the scale, whose default is 1 / sqrt(d), and the cap, each if present.
struct DotProductAttention {
  bool has_scale = false;
  bool has_cap = false;    ///< Before the masks, a score becomes `cap * tanh(score / cap)`.
  bool is_causal = false;  ///< Query `i` attends to the keys up to `i`.

  SymLowered lower(SymOperands operands) const;
};

/// 1 / sqrt(head_size).
SymScalar default_attention_scale(SymInt head_size);

}  // namespace baton::lower
