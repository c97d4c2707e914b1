// OpenBLAS and oneDNN, opened at run time.
#pragma once

#include "trial.hpp"

namespace baton::bench {

/// A candidate for each installed peer library, for a plain product of dense f32 matrices.
std::vector<Candidate> peers_for(const Workload& workload, int threads);

/// Each peer's version, or why it is missing.
Json peer_versions();

}  // namespace baton::bench
