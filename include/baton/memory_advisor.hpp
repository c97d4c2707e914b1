// The memory advisor: which storage mode suits a use, what it gains, and how much copying was saved.
#pragma once

#include <string>

#include "baton/buffer.hpp"
#include "baton/log.hpp"

#pragma GCC visibility push(default)
namespace baton {

enum class UsagePattern : std::uint8_t {
  read_only,          ///< The host writes it once, and the device reads it many times.
  streaming,          ///< The host writes it, and the device reads it once.
  frequent_transfer,  ///< The host and the device exchange it often.
  host_visible,       ///< The host must be able to address it.
  device_only,
  temporary,
};

struct MemoryOptions {
  bool pinned = false;
  bool mapped = false;
  bool write_combined = false;
  bool unified = false;
  bool coherent = false;
  bool cached = false;
  bool host_visible = false;
  bool device_local = false;
  bool zeroed = false;
};

struct DeviceInfo {
  std::string id;
  std::string hardware;
  Capabilities capabilities;
};

/// Totals for the device, which all of its advisors share. Each time an op uses a tensor in shared or registered
/// memory, that counts as one zero-copy operation.
struct MemoryStatistics {
  std::int64_t zero_copy_operations = 0;
  std::int64_t zero_copy_bytes = 0;
  double mean_zero_copy_bytes = 0;
  std::int64_t copied_bytes = 0;  ///< Between the host and the device.

  /// The estimated time of the copies that were avoided: their count, times the calibrated time for their mean size.
  double saved_microseconds = 0;
};

/// Recommends a storage mode for a use, and allocates in it. Thread-safe.
class MemoryAdvisor {
 public:
  explicit MemoryAdvisor(const Device& device = Device::best(), Logger logger = {});

  DeviceInfo device_info() const;
  bool is_apple_silicon() const;
  bool is_unified_memory() const;

  StorageMode best_mode(UsagePattern pattern) const;
  StorageMode best_mode(const MemoryOptions& options) const;

  /// A buffer in the best mode.
  Buffer allocate(std::int64_t bytes, UsagePattern pattern) const;
  Buffer allocate(std::int64_t bytes, const MemoryOptions& options) const;

  /// Lets the device use the caller's memory in place. The memory must outlive the buffer and its copies. Destroying
  /// the last copy waits for the work that uses it.
  Buffer register_host(void* data, std::int64_t bytes) const;

  /// The speed-up of a kernel that reads host data in the best mode, over uploading it from ordinary memory first. It
  /// is 1 where the best mode needs that upload too. The first call on a machine calibrates, which takes under a
  /// second.
  double estimate_gain(std::int64_t bytes, UsagePattern pattern) const;

  /// Counts a zero-copy use that Baton can't see, such as one by the caller's own kernel.
  void track_zero_copy(std::int64_t bytes) const;

  /// May run the same calibration as `estimate_gain`, to estimate the time saved.
  MemoryStatistics statistics() const;

 private:
  Device device_;
  Logger logger_;
};

}  // namespace baton
#pragma GCC visibility pop
