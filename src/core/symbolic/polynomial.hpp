// Polynomials with integer coefficients: the normal form of size expressions, in which equal ones compare equal.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"

namespace baton {

/// A product of atoms, as their ids in descending order. The empty one is 1.
using Monomial = std::vector<int>;

/// Graded lexicographic order, highest first. Multiplying keeps this order, which is why long division ends.
struct HigherDegreeFirst {
  bool operator()(const Monomial& left, const Monomial& right) const {
    return left.size() != right.size() ? left.size() > right.size() : left > right;
  }
};

/// The coefficient of each monomial. Zero coefficients are never stored. Arithmetic throws InvalidArgument on overflow.
using Polynomial = std::map<Monomial, int64_t, HigherDegreeFirst>;

Polynomial constant_polynomial(int64_t value);
Polynomial sum_of(Polynomial left, const Polynomial& right);
Polynomial difference_of(Polynomial left, const Polynomial& right);
Polynomial product_of(const Polynomial& left, const Polynomial& right);

/// The quotient and the remainder, such that `dividend = quotient * divisor + remainder`. The divisor is not 0.
std::pair<Polynomial, Polynomial> divide(Polynomial dividend, const Polynomial& divisor);

/// The largest single term, with a positive coefficient, that divides all the terms of both. At least one must be
/// non-zero.
Polynomial common_factor(const Polynomial& left, const Polynomial& right);

}  // namespace baton
