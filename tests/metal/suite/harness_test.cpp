// The shared harness, with the shipped shaders run on the CPU.
#include "metal/suite/mac.hpp"

namespace baton::metal {
namespace {

constexpr int parts = 8;

class MetalHarness : public OnMac, public testing::WithParamInterface<int> {
 protected:
  /// The oldest family that gets every route.
  const imitation::Profile gpu{"Apple M3", 9};
};

TEST_P(MetalHarness, EveryRouteAgreesWithTheReference) {
  start(gpu);
  const std::vector<Case> all = standard_cases();
  std::size_t checked = 0;
  for (std::size_t i = GetParam(); i < all.size(); i += parts) {
    // A shader with fixed extents is the same source with other numbers, and takes as long again to compile.
    constexpr int fixed_share = 7;
    checked += expect_right(all[i], i % fixed_share == 0 ? RouteFilter{} : is_general).size();
  }
  EXPECT_GT(checked, all.size() / parts);
}

TEST_P(MetalHarness, PassesDrawnProblemsThatEndAtGuardPages) {
  start(gpu);
  // A case in f64 has no route here, so it checks nothing.
  std::size_t checked = 0;
  for (int seed = GetParam(); seed < 24; seed += parts) checked += expect_right(random_case(seed), is_general).size();
  EXPECT_GT(checked, 0);
}

INSTANTIATE_TEST_SUITE_P(Part, MetalHarness, testing::Range(0, parts));

}  // namespace
}  // namespace baton::metal
