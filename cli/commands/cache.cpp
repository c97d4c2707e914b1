#include "common.hpp"
#include "core/store.hpp"
#include "core/table.hpp"

namespace baton::cli {

int manage_cache(const Request& request) {
  const Store store = Store::from_environment();
  const bool trims = request.clear || request.trim_bytes >= 0;
  const Store::Usage removed = trims ? store.trim(request.clear ? 0 : request.trim_bytes) : Store::Usage{};
  Json sections = Json::object();
  std::vector<Row> rows;
  for (const auto& [name, usage] : store.usage()) {
    sections[name] = {{"entries", usage.entries}, {"bytes", usage.bytes}};
    rows.push_back({escaped(name), counted(usage.entries, "entry", "entries"), format_bytes(usage.bytes)});
  }
  if (request.json) {
    print_json({{"directory", store.directory().string()},
                {"format_version", Store::format_version},
                {"limit_bytes", store.limit()},
                {"sections", sections},
                {"removed", {{"entries", removed.entries}, {"bytes", removed.bytes}}}});
    return 0;
  }
  if (trims) print("Removed {}, {}.\n", counted(removed.entries, "entry", "entries"), format_bytes(removed.bytes));
  print("{}, at most {}\n{}", in_quotes(store.directory().string()), format_bytes(store.limit()),
        rows.empty() ? "  empty\n" : format_table(rows, "lrr"));
  return 0;
}

}  // namespace baton::cli
