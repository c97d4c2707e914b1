// How long host data takes to reach a device and come back.
#pragma once

#include <array>
#include <optional>

#include "baton/device.hpp"
#include "core/arithmetic.hpp"

namespace baton {

/// The time of each includes waiting for it to finish.
enum class Transfer {
  upload,         ///< From ordinary memory.
  download,       ///< To ordinary memory.
  copy_and_read,  ///< An upload, and then a kernel that reads the data once.
  read_in_place,  ///< The same kernel on shared memory.
};

class TransferTimes {
 public:
  static constexpr std::array<int64_t, 7> sizes{4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20};

  /// The times of a typical PCIe 4 link, which are assumed until the device has been calibrated.
  static TransferTimes typical();

  static std::optional<TransferTimes> remembered(const Device& device);

  /// The times in the store. If there are none, it measures and stores them.
  static const TransferTimes& calibrated(const Device& device);

  /// Interpolates between the measured sizes, and extrapolates beyond them at the rate of the largest.
  double seconds(Transfer transfer, int64_t bytes) const;

 private:
  static TransferTimes measured(const Device& device);

  std::array<std::array<double, sizes.size()>, 4> seconds_{};
};

}  // namespace baton
