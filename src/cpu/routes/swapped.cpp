// A product computed as its transpose, (AB)ᵀ = BᵀAᵀ. The kernels read A in place and spread B across their lanes, so
// this pays where B is large and contiguous along k while A is small, and where B has very few columns.
#include <algorithm>
#include <utility>

#include "cpu/routes/routes.hpp"
#include "problem/cost.hpp"
#include "problem/simplify.hpp"

namespace baton::cpu {
namespace {

/// Beyond this, there is nothing to gain.
constexpr int64_t longest_short_side = 64;

Problem transposed(Problem problem) {
  const int last = problem.shape.size() - 1;
  swap_axes(problem, last - 1, last);
  auto& [a, b] = std::get<Matmul>(problem.kind);
  std::swap(a, b);
  for (Dims* shape : {&a.shape, &b.shape}) std::swap((*shape)[last - 1], (*shape)[last]);
  return problem;
}

}  // namespace

void offer_swapped(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const ProductSize size = product_size(problem);
  const bool has_few_rows = size.m <= longest_short_side && size.n > 4 * size.m;
  const bool has_few_columns = size.n < chunk && size.m > size.n;
  if (!(has_few_rows || has_few_columns) || !std::ranges::all_of(all_values(problem), is_pointwise)) return;

  Offers offers;
  const OfferContext swapped{context.machine, std::make_shared<const Problem>(transposed(problem)), offers};
  offer_gemm(swapped);
  offer_gemv(swapped);
  for (Route& route : offers.routes) {
    route.name += "-swapped";
    context.offers.add(std::move(route));
  }
}

}  // namespace baton::cpu
