// Along which of a tile's two axes each value of a Listing can change.
#pragma once

#include <vector>

#include "cpu/evaluator/plane.hpp"
#include "problem/problem.hpp"

namespace baton::cpu {

/// How a value varies within a tile, and so whether it is computed once, once for each row, or for each element.
enum class Variation : std::uint8_t { uniform, by_row, by_element };

struct Varies {
  bool down = false;    ///< From row to row.
  bool across = false;  ///< Along a row.
};

/// One for each instruction. `results` says how the core's results vary.
std::vector<Varies> variation_of(const Problem& problem, const Listing& listing, Plane plane, Variation results);

}  // namespace baton::cpu
