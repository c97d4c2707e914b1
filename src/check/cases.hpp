// The cases that every device must pass, and helpers for building a back end's own cases.
#pragma once

#include "check/harness.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/product.hpp"
#include "problem/lower/reduction.hpp"
#include "problem/lower/windowed.hpp"

namespace baton {

/// What `baton check` runs.
std::vector<Case> standard_cases();

/// A problem that depends on `seed` alone, with operands that end at guard pages. Consecutive seeds cycle through the
/// kinds of problem. Sizes are near multiples of tile sizes or above 65,535, layouts are awkward, and the data may not
/// be finite.
Case random_case(std::uint64_t seed);

namespace cases {

void add_map_cases(std::vector<Case>& all);
void add_reduce_cases(std::vector<Case>& all);
void add_matmul_cases(std::vector<Case>& all);
void add_window_cases(std::vector<Case>& all);
void add_attention_cases(std::vector<Case>& all);
void add_chain_cases(std::vector<Case>& all);
void add_quantised_cases(std::vector<Case>& all);
void add_ordering_cases(std::vector<Case>& all);  ///< Scans, sorts and scatters.
void add_recurrence_cases(std::vector<Case>& all);

Operand dense(DType dtype, const Dims& shape);
Operand strided(DType dtype, const Dims& shape, const Dims& strides);

/// `shape` is [n, c, h, w], or [o, c, r, s].
Operand channels_last(DType dtype, const Dims& shape);

Operand constant(Operand operand);

/// Aligned only to its element.
Operand unaligned(Operand operand);

/// The case of a lowered op, named for `label` and the problem. The result goes to `out`, if that is given.
Case from_lowered(std::string_view label, Lowered lowered, std::vector<Scalar> scalars,
                  const std::optional<Operand>& out);

template <class Op>
Case of(std::string_view label, const Op& op, const std::vector<Operand>& operands, std::vector<Scalar> scalars = {},
        const std::optional<Operand>& out = std::nullopt) {
  return from_lowered(label, lower_fixed(op, operands), std::move(scalars), out);
}

/// Appends an epilogue: it adds a `residual` with the output's layout, if asked, and then applies the unary `function`.
Case with_epilogue(Case base, std::string_view function, bool residual);

/// Appends the epilogue of a quantised layer to an integer product. With `adds`, its codes are added to another
/// quantised tensor and quantised again, as in a residual block. The last zero point is `zero_point`.
Case requantised(Case base, DType dtype, bool adds, int zero_point = 3);

/// The Chain of two cases, where the follower's first input is the leader's output.
Case followed_by(const Case& leader, const Case& follower, bool keeps_link = false);

/// The case with its output written over its last input.
Case in_place(Case base);

/// The case with NaN at every `period`th element of its first input.
Case with_nans(Case base, int64_t period);

}  // namespace cases
}  // namespace baton
