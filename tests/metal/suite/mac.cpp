#include "metal/suite/mac.hpp"

#include <chrono>
#include <thread>

#include "core/background.hpp"
#include "problem/simplify.hpp"
#include "runtime/device_state.hpp"

namespace baton::metal {

void OnMac::SetUp() {
  objects_before_ = imitation::live_objects();
  imitation::take_counts();
}

void OnMac::TearDown() {
  wait_for_background();
  imitation::set_faults({});
  imitation::set_machine({});
  backend.reset();
  if (!device_) {
    // The thread that ran a callback may still be letting go of its queue.
    for (int tries = 0; tries < 500 && imitation::live_objects() != objects_before_; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds{2});
    }
    EXPECT_EQ(imitation::live_objects(), objects_before_);
    return;
  }
  device_->stream().synchronize();
  std::map<std::string, int> objects = imitation::live_objects();
  for (const char* kind :
       {"CommandBuffer", "ComputeEncoder", "BlitEncoder", "Matrix", "TensorData", "Library", "String"}) {
    EXPECT_EQ(objects[kind], objects_before_[kind]) << kind;
  }
}

Backend& OnMac::start(const imitation::Profile& gpu, int macos) {
  imitation::set_machine({{gpu}, macos});
  backend = discover().devices.at(0);
  return *backend;
}

Device OnMac::start_device(const imitation::Profile& gpu) {
  start(gpu);
  return device_.emplace(adopt(backend));
}

std::vector<std::string> OnMac::expect_right(const Case& test_case, const RouteFilter& filter) {
  std::vector<std::string> routes;
  for (const Outcome& outcome : check_case(*backend, test_case, filter)) {
    EXPECT_EQ(outcome.failure, "") << test_case.name << " by " << outcome.route;
    routes.push_back(outcome.route);
  }
  return routes;
}

Route OnMac::route_named(std::string_view name, const Case& test_case) const {
  Offers offers{.wanted = name};
  backend->offer(simplify(test_case.problem), offers);
  EXPECT_EQ(offers.routes.size(), 1) << name;
  EXPECT_EQ(offers.routes.at(0).name, name);
  return offers.routes.at(0);
}

}  // namespace baton::metal
