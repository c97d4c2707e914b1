#include "core/threads/control_groups.hpp"

#include <fstream>
#include <sstream>

namespace baton {
namespace {

namespace fs = std::filesystem;

/// The least that `limit_in` gives for the process's groups and all above them. Where a group sets none, it gives 0.
template <class Reader>
std::optional<int64_t> tightest(const ControlGroups& groups, const char* controller, const Reader& limit_in) {
  std::optional<int64_t> least;
  std::istringstream lines{groups.membership};
  // A line is "number:controllers:path".
  for (std::string line; std::getline(lines, line);) {
    const std::size_t slash = line.find(":/");
    const bool is_unified = line.starts_with("0::");
    if (slash == std::string::npos || (!is_unified && line.find(controller) > slash)) continue;
    const fs::path top = is_unified ? groups.root : groups.root / controller;
    for (fs::path group = line.substr(slash + 2);; group = group.parent_path()) {
      if (const int64_t limit = limit_in(top / group, is_unified); limit > 0 && (!least || limit < *least))
        least = limit;
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

}  // namespace

std::string system_text(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream{path}.rdbuf();
  return text.str();
}

std::optional<int64_t> ControlGroups::cores() const {
  return tightest(*this, "cpu", [](const fs::path& group, bool is_unified) {
    int64_t quota = 0;
    int64_t period = 0;
    std::istringstream{is_unified ? system_text(group / "cpu.max")
                                  : system_text(group / "cpu.cfs_quota_us") + " " +
                                        system_text(group / "cpu.cfs_period_us")} >>
        quota >> period;
    return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
  });
}

std::optional<int64_t> ControlGroups::memory_bytes() const {
  return tightest(*this, "memory", [](const fs::path& group, bool is_unified) {
    int64_t bytes = 0;
    std::ifstream{group / (is_unified ? "memory.max" : "memory.limit_in_bytes")} >> bytes;
    return bytes;
  });
}

}  // namespace baton
