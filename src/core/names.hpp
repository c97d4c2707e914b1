// Enumerations as text, from a table of their names in order.
#pragma once

#include <algorithm>
#include <span>

#include "core/text.hpp"

namespace baton {

/// Throws InvalidArgument, with `what` and the valid names, if `name` is not among them.
template <class Enum>
Enum parse_name(std::string_view what, std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("unknown {} {}: expected one of {}", what, in_quotes(name), joined(names));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace baton
