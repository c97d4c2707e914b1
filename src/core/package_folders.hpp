// Where a host language installs its packages. A back end looks there for its vendor's libraries.
#pragma once

#include <string>
#include <vector>

#include "core/lazy.hpp"

namespace baton {

/// Best first. The Python extension fills it as it is imported, before any device exists, and nothing changes it later.
inline std::vector<std::string>& package_folders() {
  return once([] { return std::vector<std::string>{}; });
}

}  // namespace baton
