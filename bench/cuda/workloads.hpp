// The problems that the benchmark times: the listed shapes of each class, and others drawn at random.
#pragma once

#include <filesystem>

#include "problem/problem.hpp"

namespace baton::bench {

struct Workload {
  std::string group;  ///< The class, and the dtype where it is not the usual one.
  std::string shape;
  bool is_listed = true;
  Problem problem;  ///< Input 1 holds the weights.
};

struct WorkloadOptions {
  std::filesystem::path folder;  ///< Holds matmul.csv and conv.csv.
  bool listed = true;
  bool drawn = true;  ///< As many of each class as are listed.
  unsigned seed = 1;

  bool constant_weights = true;
  bool transpose_b = true;  ///< The weights are [n, k], as a linear layer has them.
};

std::vector<Workload> workloads(const WorkloadOptions& options);

}  // namespace baton::bench
