// Settings from environment variables.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace baton {

/// The variable's value, or nothing if it is unset or empty.
inline std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace baton
