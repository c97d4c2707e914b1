// The families of routes, and how they put a price on their work. Costs are counted in cycles of one core.
#pragma once

#include "backend/route.hpp"
#include "cpu/machine.hpp"

namespace baton::cpu {

/// A problem that is being answered.
struct OfferContext {
  const Machine& machine;
  std::shared_ptr<const Problem> problem;
  Offers& offers;

  using Estimate = std::function<double(int threads)>;
  using Prepare = std::function<Prepared(const Machine& machine, const Problem& problem, int threads)>;

  /// Adds the route with the number of threads that is predicted best, and also with the runner-up if that is close.
  /// `cycles` is the time that it takes once the threads have started.
  void add(std::string_view family, std::string_view variant, const Estimate& cycles, const Prepare& prepare) const;

  void refuse(std::string_view family, std::string reason) const { offers.refuse(family, std::move(reason)); }
};

void offer_map(const OfferContext& context);
void offer_reduce(const OfferContext& context);
void offer_gemm(const OfferContext& context);
void offer_tiny(const OfferContext& context);
void offer_small(const OfferContext& context);
void offer_gemv(const OfferContext& context);
void offer_swapped(const OfferContext& context);
void offer_winograd(const OfferContext& context);
void offer_depthwise(const OfferContext& context);
void offer_pool(const OfferContext& context);
void offer_attention(const OfferContext& context);
void offer_blas(const OfferContext& context);

/// What it costs to start and join a team.
double fork_join_cycles(int threads);

double memory_bytes_per_cycle(int threads);

/// The time to move `bytes` to and from the nearest level of the memory that holds them all.
double traffic_cycles(const Machine& machine, double bytes, int threads);

/// What an ExprProgram takes for each element of these Exprs, the moves into and out of its tiles included.
double element_cycles(const Machine& machine, std::span<const Expr> values);

/// The time of work whose computing and whose traffic go on side by side, though never perfectly.
double overlapped(double computing, double traffic);

}  // namespace baton::cpu
