#include "baton/capabilities.hpp"

#include "core/text.hpp"

namespace baton {
namespace {

std::string describe(const TensorCoreCapabilities& cores) {
  if (cores.generation == 0) return "no tensor cores";
  std::vector<std::string> tiles;
  tiles.reserve(cores.tile_shapes.size());
  for (const auto& tile : cores.tile_shapes) tiles.push_back(joined(tile, "x"));
  return formatted("tensor cores of generation {} ({}; tiles {}; {:.0f} TFLOP/s)", cores.generation,
                   joined(cores.dtypes), joined(tiles), cores.peak_rate / 1e12);
}

std::string describe(const DeviceLimits& limits) {
  return formatted("{} compute units, {} memory, {} a buffer, {} cache, groups of {} threads and {}",
                   limits.compute_units, format_bytes(limits.memory_bytes), format_bytes(limits.max_buffer_bytes),
                   format_bytes(limits.cache_bytes), limits.max_threads_per_group,
                   format_bytes(limits.group_memory_bytes));
}

}  // namespace

std::string to_string(const Capabilities& capabilities) {
  std::vector<std::string_view> vendor;
  if (capabilities.has_blas) vendor.emplace_back("BLAS");
  if (capabilities.has_cnn) vendor.emplace_back("CNN");
  if (capabilities.has_neural_network) vendor.emplace_back("neural network");
  return formatted("{} (version {}); {}; {} memory; {}; vendor libraries: {}", capabilities.family,
                   capabilities.family_version, describe(capabilities.limits),
                   capabilities.unified_memory ? "unified" : "separate", describe(capabilities.tensor_cores),
                   vendor.empty() ? "none" : joined(vendor));
}

std::string_view to_string(StorageMode mode) {
  static constexpr std::array<std::string_view, 3> names{"shared", "managed", "device_private"};
  return names.at(static_cast<int>(mode));
}

}  // namespace baton
