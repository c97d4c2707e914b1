// A product computed as its transpose, (AB)ᵀ = BᵀAᵀ. The kernels read A in place and put B's columns in their lanes, so
// swapping pays where B is large and contiguous along k while A is small, and where B has too few columns for a vector.
#include <algorithm>
#include <utility>

#include "cpu/routes/operand_b.hpp"
#include "cpu/routes/routes.hpp"
#include "problem/cost.hpp"
#include "problem/simplify.hpp"

namespace baton::cpu {
namespace {

/// With more rows than this, packing B costs too little to be worth avoiding.
constexpr int64_t longest_short_side = 64;

Problem transposed(Problem problem) {
  const int last = problem.shape.size() - 1;
  swap_axes(problem, last - 1, last);
  auto& [a, b] = std::get<Matmul>(problem.kind);
  std::swap(a, b);
  for (Dims* shape : {&a.shape, &b.shape}) std::swap((*shape)[last - 1], (*shape)[last]);
  // As an A, a shared constant is read as it lies. Packing it as a B would make a second copy.
  for (Operand& input : problem.inputs) {
    if (input.shared_by_shapes) input.constant = input.shared_by_shapes = false;
  }
  return problem;
}

void offer_swapped(const OfferContext& context, void (*offer)(const OfferContext&)) {
  constexpr std::string_view suffix = "-swapped";
  const Problem& problem = *context.problem;
  const ProductSize size = product_size(problem);
  const bool has_few_rows = size.m <= longest_short_side && size.n > 4 * size.m;
  const bool has_few_columns = size.n < chunk && size.m > size.n;
  if (!(context.is_binding() ? context.offers.wanted.ends_with(suffix) : has_few_rows || has_few_columns)) return;
  if (requires_packed_b(context.machine, problem) || !std::ranges::all_of(all_values(problem), is_pointwise)) return;

  Offers swapped{.wanted = context.offers.wanted};
  offer({context.machine, std::make_shared<const Problem>(transposed(problem)), swapped, suffix});
  for (Route& route : swapped.routes) context.offers.add(std::move(route));
}

}  // namespace

void offer_swapped_gemm(const OfferContext& context) { offer_swapped(context, offer_gemm); }
void offer_swapped_gemv(const OfferContext& context) { offer_swapped(context, offer_gemv); }

}  // namespace baton::cpu
