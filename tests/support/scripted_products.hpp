// A small product on a scripted device, for the tests of routing and tuning.
#pragma once

#include "support/tensors.hpp"

namespace baton::test {

/// Two routes that the cost model ranks wrongly: "fake.favourite" is predicted faster, but "fake.outsider" is faster.
inline std::vector<FakeRoute> misjudged() {
  return {{.name = "fake.favourite", .predicted_seconds = 1e-3, .seconds = 3e-3},
          {.name = "fake.outsider", .predicted_seconds = 2e-3, .seconds = 1e-3, .vendor = true}};
}

/// Multiplies ones, `m` x 3 by 3 x 2, so every right element is 3.
inline Values multiply(const FakeDevice& fake, const CallOptions& call, int64_t m = 2) {
  return values_of(matmul(fake.ones({m, 3}), fake.ones({3, 2}), {}, call));
}

/// Explains the product that `multiply` runs.
inline Explanation why(const FakeDevice& fake, const CallOptions& settings, int64_t m = 2) {
  return explain([&](const CallOptions& call) { matmul(fake.ones({m, 3}), fake.ones({3, 2}), {}, call); }, settings);
}

}  // namespace baton::test
