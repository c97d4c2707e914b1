// How long host data takes to reach a device and come back.
#pragma once

#include <array>
#include <optional>

#include "baton/device.hpp"
#include "core/arithmetic.hpp"

namespace baton {

/// Each includes the wait.
enum class Transfer {
  upload,         ///< From ordinary memory.
  download,       ///< To ordinary memory.
  copy_and_read,  ///< An upload, and then a kernel that reads the data once.
  read_in_place,  ///< The same kernel on shared memory.
};

class TransferTimes {
 public:
  static constexpr std::array<int64_t, 7> sizes{4 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20};

  /// Those of a typical PCIe 4 link: what is assumed where nothing was measured.
  static TransferTimes typical();

  static std::optional<TransferTimes> remembered(const Device& device);

  /// What is remembered, or else a new measurement, which is then remembered.
  static const TransferTimes& calibrated(const Device& device);

  /// Between the sizes measured it interpolates, and past them it keeps the last rate.
  double seconds(Transfer transfer, int64_t bytes) const;

 private:
  static TransferTimes measured(const Device& device);

  std::array<std::array<double, sizes.size()>, 4> seconds_{};
};

}  // namespace baton
