#include "common.hpp"
#include "core/table.hpp"
#include "runtime/device_state.hpp"
#include "runtime/internal.hpp"

namespace baton::cli {

int list_devices(const Request& request) {
  Json json{{"devices", Json::array()}, {"missing", Json::array()}};
  std::string text;
  for (const Device& device : devices()) {
    const Capabilities& capabilities = device.capabilities();
    Json libraries = Json::array();
    std::vector<Row> rows;
    for (const auto& [name, loaded, detail] : Internal::state(device).backend().libraries()) {
      libraries.push_back({{"name", name}, {"loaded", loaded}, {"detail", detail}});
      rows.push_back({name, loaded ? "loaded" : "missing", detail});
    }
    json["devices"].push_back({{"id", device.id()},
                               {"hardware", device.hardware()},
                               {"family", capabilities.family},
                               {"family_version", capabilities.family_version},
                               {"memory_bytes", capabilities.limits.memory_bytes},
                               {"compute_units", capabilities.limits.compute_units},
                               {"unified_memory", capabilities.unified_memory},
                               {"tensor_core_generation", capabilities.tensor_cores.generation},
                               {"libraries", libraries}});
    text += formatted("{}: {}\n  {}\n{}", device, device.hardware(), capabilities, format_table(rows, "lll"));
  }
  for (const auto& [name, reason] : missing_backends()) {
    json["missing"].push_back({{"backend", name}, {"reason", reason}});
    text += formatted("{}: none, because {}\n", name, reason);
  }
  request.json ? print_json(json) : print("{}", text);
  return 0;
}

}  // namespace baton::cli
