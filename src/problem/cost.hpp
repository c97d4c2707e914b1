// The work that a Problem needs on any device.
#pragma once

#include "problem/problem.hpp"

namespace baton {

/// A Matmul, or one group of a Conv, seen as `batch` products of [m, k] by [k, n]. For a Conv, `batch` is the number of
/// groups, m counts output pixels, n a group's filters, and k one filter's elements.
struct ProductSize {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
};

/// Only for a Matmul or a Conv.
ProductSize product_size(const Problem& problem);

struct Cost {
  double product_operations = 0;  ///< Two for each multiply-add of a product.
  double scalar_operations = 0;   ///< One for each function of each Expr at each index, and each element reduced.
  double bytes = 0;               ///< Each input read once, and each output written once.
};

Cost cost_of(const Problem& problem);

/// The number of primitive operations needed to evaluate these Exprs at one index.
double function_count(std::span<const Expr> values);

}  // namespace baton
