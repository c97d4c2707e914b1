// Finds the routes whose results are wrong, before any is timed.
#pragma once

#include "routing/selection/ranking.hpp"
#include "routing/verify/trial_data.hpp"

namespace baton {

/// `samples` has what each of `routes` gave on `data`. Where they disagree the float64 reference decides, and its
/// verdict is stored. If it can't, each family has one vote, and the losers are dropped for this process only.
void drop_wrong_routes(Ranking& ranking, TrialData& data, std::span<const Route> routes,
                       std::span<const std::vector<double>> samples);

}  // namespace baton
