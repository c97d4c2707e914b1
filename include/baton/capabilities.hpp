// What a device can do, as a value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "baton/dtype.hpp"

#pragma GCC visibility push(default)
namespace baton {

/// Where a buffer lies. On CUDA these are mapped pinned, managed and device memory. On the CPU all three are the same.
enum class StorageMode : std::uint8_t {
  shared,          ///< One copy, which both the host and the device address.
  managed,         ///< The driver moves it to whichever side uses it.
  device_private,  ///< Only the device addresses it.
};

struct DeviceLimits {
  std::int64_t memory_bytes = 0;
  std::int64_t max_buffer_bytes = 0;
  std::int64_t cache_bytes = 0;         ///< The last-level cache.
  std::int64_t group_memory_bytes = 0;  ///< The most shared (threadgroup) memory for one group.
  int max_threads_per_group = 0;
  int compute_units = 0;  ///< Multiprocessors, GPU cores, or the CPU threads that Baton uses.

  friend bool operator==(const DeviceLimits&, const DeviceLimits&) = default;
};

/// The device's matrix units. All zero and empty where it has none.
struct TensorCoreCapabilities {
  int generation = 0;
  std::vector<DType> dtypes;                    ///< Supported input dtypes. f32 stands for tf32.
  std::vector<std::array<int, 3>> tile_shapes;  ///< m, n and k of one f16 instruction.
  double peak_rate = 0;                         ///< Dense f16 operations a second.

  friend bool operator==(const TensorCoreCapabilities&, const TensorCoreCapabilities&) = default;
};

struct Capabilities {
  std::string family;      ///< Such as "Hopper", "Apple8" or "avx2".
  int family_version = 0;  ///< Such as 90 for compute capability 9.0, 8 for Apple8, or a CPU's vector width in bits.

  /// Each is true only if that vendor library loads and supports the device.
  bool has_blas = false;            ///< Matrix products.
  bool has_cnn = false;             ///< Convolution and pooling.
  bool has_neural_network = false;  ///< Activations and norms.

  bool unified_memory = false;  ///< The host and the device share physical memory.
  DeviceLimits limits;
  TensorCoreCapabilities tensor_cores;

  friend bool operator==(const Capabilities&, const Capabilities&) = default;
};

/// One readable line that holds every field.
std::string to_string(const Capabilities& capabilities);

std::string_view to_string(StorageMode mode);

}  // namespace baton
#pragma GCC visibility pop

template <>
struct std::hash<baton::Capabilities> {
  std::size_t operator()(const baton::Capabilities& capabilities) const {
    return std::hash<std::string>{}(baton::to_string(capabilities));
  }
};
