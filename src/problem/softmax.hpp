// The canonical form of softmax as a Reduce. The lowering builds it and pattern matchers compare with it.
#pragma once

#include <limits>

#include "problem/problem.hpp"

namespace baton {

struct SoftmaxTerms {
  explicit SoftmaxTerms(const Expr& x)
      : top(Expr::result(0, compute_type(x.dtype()))),
        total(Expr::result(1, top.dtype())),
        shifted(x - top),
        reductions{{Combine::max, x}, {Combine::sum, call(Op::exp, {shifted})}} {}

  Expr weight() const { return reductions[1].value * (constant_like(total, 1) / total); }

  Expr top;
  Expr total;
  Expr shifted;
  std::vector<Reduction> reductions;
};

/// An attention's weights, as a Reduce over its scores. `products` stands for `query @ key`.
inline std::pair<Reduce, Expr> attention_weights(const Attention& attention, const Expr& products) {
  const SoftmaxTerms terms{rewrite(attention.score, result_as(products))};
  if (attention.zeroes_nan_rows) {
    const Expr is_number = call(Op::equal, {terms.total, terms.total});
    return {{1, terms.reductions}, select(is_number, terms.weight(), constant_like(terms.top, 0))};
  }
  const Expr is_masked =
      call(Op::equal, {terms.top, constant_like(terms.top, -std::numeric_limits<double>::infinity())});
  return {
      {1, terms.reductions},
      attention.zeroes_masked_rows ? select(is_masked, constant_like(terms.top, 0), terms.weight()) : terms.weight()};
}

}  // namespace baton
