// A fixture that runs the real back end on an imitated Mac.
#pragma once

#include "check/cases.hpp"
#include "metal/double/double.hpp"
#include "metal/metal.hpp"
#include "support/tensors.hpp"

namespace baton::metal {

/// Each test ends by checking that every Objective-C object that it made is gone.
class OnMac : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// The first device of a new machine.
  Backend& start(const imitation::Profile& gpu = imitation::m1(), int macos = 15);

  /// The same as a Device. A Device lives for ever, so then only what should be gone after its work is checked.
  Device start_device(const imitation::Profile& gpu = imitation::m1());

  /// Holds each route of the case against the reference, and returns their names.
  std::vector<std::string> expect_right(const Case& test_case, const RouteFilter& filter = {});

  /// The back end's route of this name, whether or not it would be offered unasked.
  Route route_named(std::string_view name, const Case& test_case) const;

  std::shared_ptr<Backend> backend;

 private:
  std::map<std::string, int> objects_before_;
  std::optional<Device> device_;
};

inline RouteFilter named(std::string_view name) {
  return [name](const Route& route) { return route.name == name; };
}

inline bool is_general(const Route& route) { return !route.specialised; }

}  // namespace baton::metal
