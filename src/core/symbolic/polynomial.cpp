#include "core/symbolic/polynomial.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace baton {
namespace {

void add_term(Polynomial& polynomial, const Monomial& monomial, int64_t coefficient) {
  int64_t& sum = polynomial[monomial];
  sum = checked_add(sum, coefficient);
  if (sum == 0) polynomial.erase(monomial);
}

}  // namespace

Polynomial constant_polynomial(int64_t value) { return value == 0 ? Polynomial{} : Polynomial{{Monomial{}, value}}; }

Polynomial sum_of(Polynomial left, const Polynomial& right) {
  for (const auto& [monomial, coefficient] : right) add_term(left, monomial, coefficient);
  return left;
}

Polynomial difference_of(Polynomial left, const Polynomial& right) {
  for (const auto& [monomial, coefficient] : right) add_term(left, monomial, checked_multiply(coefficient, -1));
  return left;
}

Polynomial product_of(const Polynomial& left, const Polynomial& right) {
  Polynomial product;
  for (const auto& [left_atoms, left_coefficient] : left) {
    for (const auto& [right_atoms, right_coefficient] : right) {
      Monomial atoms;
      std::ranges::merge(left_atoms, right_atoms, std::back_inserter(atoms), std::greater{});
      add_term(product, atoms, checked_multiply(left_coefficient, right_coefficient));
    }
  }
  return product;
}

std::pair<Polynomial, Polynomial> divide(Polynomial dividend, const Polynomial& divisor) {
  const auto& [lead_atoms, lead_coefficient] = *divisor.begin();
  Polynomial quotient;
  Polynomial remainder;
  while (!dividend.empty()) {
    const auto& [atoms, coefficient] = *dividend.begin();
    const bool is_divisible = (lead_coefficient == -1 || coefficient % lead_coefficient == 0) &&
                              std::ranges::includes(atoms, lead_atoms, std::greater{});
    if (!is_divisible) {
      remainder.insert(dividend.extract(dividend.begin()));
      continue;
    }
    Monomial rest;
    std::ranges::set_difference(atoms, lead_atoms, std::back_inserter(rest), std::greater{});
    const Polynomial term{
        {rest, lead_coefficient == -1 ? checked_multiply(coefficient, -1) : coefficient / lead_coefficient}};
    quotient = sum_of(std::move(quotient), term);
    dividend = difference_of(std::move(dividend), product_of(term, divisor));
  }
  return {quotient, remainder};
}

Polynomial common_factor(const Polynomial& left, const Polynomial& right) {
  Monomial shared = (left.empty() ? right : left).begin()->first;
  int64_t divisor = 0;
  for (const Polynomial* polynomial : {&left, &right}) {
    for (const auto& [atoms, coefficient] : *polynomial) {
      Monomial both;
      std::ranges::set_intersection(shared, atoms, std::back_inserter(both), std::greater{});
      shared = std::move(both);
      divisor = std::gcd(divisor, checked_multiply(coefficient, -1));
    }
  }
  return {{shared, divisor}};
}

}  // namespace baton
