// The families of routes, and the parts of their cost models that they share. Costs are in cycles of one core.
#pragma once

#include "backend/route.hpp"
#include "cpu/machine.hpp"

namespace baton::cpu {

/// What a family needs in order to offer its routes for one problem.
struct OfferContext {
  const Machine& machine;
  std::shared_ptr<const Problem> problem;
  Offers& offers;
  std::string_view name_suffix;

  using Estimate = std::function<double(int threads)>;
  using Prepare = std::function<Prepared(const Machine& machine, const Problem& problem, int threads)>;

  /// Adds the variant with the number of threads that is predicted best, and also with the runner-up if that is close.
  /// While binding, it adds only the wanted name, whatever is predicted. `cycles` leaves out the fork and the join.
  void add(std::string_view family, std::string_view variant, const Estimate& cycles, const Prepare& prepare) const;

  /// Whether one known route is wanted for new sizes. A family then offers even the variants that it thinks slow.
  bool is_binding() const { return !offers.wanted.empty(); }

  void refuse(std::string_view family, std::string reason) const { offers.refuse(family, std::move(reason)); }
};

inline constexpr const char* needs_second_copy = "would need a second copy of a constant that several shapes share";

void offer_map(const OfferContext& context);
void offer_requantising_map(const OfferContext& context);
void offer_reduce(const OfferContext& context);
void offer_gemm(const OfferContext& context);
void offer_tiny(const OfferContext& context);
void offer_small(const OfferContext& context);
void offer_gemv(const OfferContext& context);
void offer_block_quantised(const OfferContext& context);
void offer_swapped_gemm(const OfferContext& context);
void offer_swapped_gemv(const OfferContext& context);
void offer_col2im(const OfferContext& context);
void offer_winograd(const OfferContext& context);
void offer_depthwise(const OfferContext& context);
void offer_planar(const OfferContext& context);
void offer_byte_pool(const OfferContext& context);
void offer_pool(const OfferContext& context);
void offer_attention(const OfferContext& context);
void offer_attention_chain(const OfferContext& context);
void offer_scan(const OfferContext& context);
void offer_sort(const OfferContext& context);
void offer_scatter(const OfferContext& context);
void offer_recurrence(const OfferContext& context);
void offer_blas(const OfferContext& context);
void offer_blas_convolution(const OfferContext& context);

/// A Matmul of plain operands by `cpu.matmul/packed`, which needs no Packing.
Prepared prepare_plain_gemm(const Machine& machine, const Problem& problem);

inline double real(int64_t value) { return static_cast<double>(value); }

double fork_join_cycles(int threads);

double memory_bytes_per_cycle(int threads);

/// The time to move `bytes` to and from the nearest level of the memory that holds them all.
double traffic_cycles(const Machine& machine, double bytes, int threads);

/// What an ExprProgram takes for each element of these Exprs, the moves into and out of its tiles included.
double element_cycles(const Machine& machine, std::span<const Expr> values);

/// The time of work whose arithmetic overlaps with its memory traffic, though not perfectly.
double overlapped(double computing, double traffic);

}  // namespace baton::cpu
