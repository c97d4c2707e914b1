// What a Linux container may use of its machine.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/arithmetic.hpp"

namespace baton {

/// The text of one of the system's small files, or nothing if it can't be read.
std::string system_text(const std::filesystem::path& path);

struct ControlGroups {
  std::string membership = system_text("/proc/self/cgroup");
  std::filesystem::path root = "/sys/fs/cgroup";

  /// The cores' worth of time, rounded up.
  std::optional<int64_t> cores() const;
  std::optional<int64_t> memory_bytes() const;
};

}  // namespace baton
