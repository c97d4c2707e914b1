// The one spelling of softmax as a Reduce, so that what is lowered so can be recognised again.
#pragma once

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

}  // namespace baton
