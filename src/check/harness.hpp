// The correctness harness: it checks every route of a device against the float64 reference.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "check/guarded.hpp"

namespace baton {

struct Case {
  std::string name;
  Problem problem;
  std::vector<Scalar> scalars;

  /// Element number `position`, counted row-major, of input `input`. Where this is empty or gives nothing, the element
  /// is seeded and random: within ±1 for a floating dtype, and over at most ±1000 for an integer.
  std::function<std::optional<double>(int input, int64_t position)> data;

  Guard guard = Guard::bytes;
};

struct Outcome {
  std::string route;
  std::string failure;  ///< Empty if the route passed.
};

using RouteFilter = std::function<bool(const Route&)>;

/// Runs each route that `routes_for` gives for the case and that `filter` accepts, packings included, both directly and
/// in a replay that was recorded on other addresses. Outputs and the workspace start as NaN, every operand lies between
/// guard bytes with no more alignment than the problem states, and nothing but the outputs' elements may change.
/// A vendor's route whose `prepare` throws Unsupported is left out. A case that no own route takes is a failure.
/// On a device without f64, outputs of that dtype are left out, and a case that needs it otherwise has no outcomes.
std::vector<Outcome> check_case(Backend& backend, const Case& test_case, const RouteFilter& filter = {});

}  // namespace baton
