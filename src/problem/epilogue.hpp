// Recognises the fixed epilogue that vendor libraries and register-resident kernels offer.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// `relu(alpha * result + beta * addend + bias)`, each part optional and the terms in any order.
struct LinearEpilogue {
  std::optional<int> alpha;   ///< A scalar's slot. Nothing means 1.
  std::optional<int> bias;    ///< An input that varies along the last axis only, with any dtype and stride.
  std::optional<int> addend;  ///< An input with any dtype and strides: a residual, or the output's old values.
  std::optional<int> beta;    ///< A scalar's slot. Nothing means 1.
  bool relu = false;          ///< The ReLU must propagate NaN.
};

/// Nothing unless the problem has one output, of exactly this form.
std::optional<LinearEpilogue> match_linear_epilogue(const Problem& problem);

}  // namespace baton
