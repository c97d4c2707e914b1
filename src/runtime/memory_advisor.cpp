#include "baton/memory_advisor.hpp"

#include "core/log.hpp"
#include "runtime/device_state.hpp"
#include "runtime/transfer_times.hpp"

namespace baton {

MemoryAdvisor::MemoryAdvisor(const Device& device, Logger logger) : device_(device), logger_(std::move(logger)) {}

DeviceInfo MemoryAdvisor::device_info() const { return {device_.id(), device_.hardware(), device_.capabilities()}; }

bool MemoryAdvisor::is_apple_silicon() const { return device_.hardware().starts_with("Apple") && is_unified_memory(); }

bool MemoryAdvisor::is_unified_memory() const {
  return Internal::state(device_).backend().description().unified_memory;
}

StorageMode MemoryAdvisor::best_mode(UsagePattern pattern) const {
  if (pattern == UsagePattern::device_only || pattern == UsagePattern::temporary) return StorageMode::device_private;
  // What is read many times should cross a bus only once.
  if (pattern == UsagePattern::read_only && !is_unified_memory()) return StorageMode::device_private;
  return StorageMode::shared;
}

StorageMode MemoryAdvisor::best_mode(const MemoryOptions& options) const {
  const bool stays_on_host = options.pinned || options.mapped || options.write_combined || options.coherent;
  if (!stays_on_host && !options.unified && !options.cached && !options.host_visible)
    return StorageMode::device_private;
  if (is_unified_memory() || stays_on_host) return StorageMode::shared;
  // Each of these options asks for host-addressable memory at the device's own speed, which is managed memory.
  return options.unified || options.cached || options.device_local ? StorageMode::managed : StorageMode::shared;
}

Buffer MemoryAdvisor::allocate(int64_t bytes, UsagePattern pattern) const {
  const StorageMode mode = best_mode(pattern);
  log_to(logger_, LogLevel::debug, "{}: allocating {} as {}", device_, format_bytes(bytes), mode);
  return {device_, bytes, mode};
}

Buffer MemoryAdvisor::allocate(int64_t bytes, const MemoryOptions& options) const {
  const StorageMode mode = best_mode(options);
  log_to(logger_, LogLevel::debug, "{}: allocating {} as {}", device_, format_bytes(bytes), mode);
  Buffer buffer{device_, bytes, mode};
  if (!options.zeroed || bytes == 0) return buffer;
  StreamState& stream = Internal::state(Internal::state(device_).stream());
  {
    Submission submission{stream};
    submission.use(buffer, Access::write);
    submission.queue().fill(Internal::address(buffer), 0, bytes);
  }
  stream.synchronize();
  return buffer;
}

Buffer MemoryAdvisor::register_host(void* data, int64_t bytes) const {
  log_to(logger_, LogLevel::debug, "{}: registering {} of host memory", device_, format_bytes(bytes));
  return baton::register_host(device_, data, bytes);
}

double MemoryAdvisor::estimate_gain(int64_t bytes, UsagePattern pattern) const {
  if (bytes < 0) fail("estimate_gain: the size can't be {}", bytes);
  if (bytes == 0 || best_mode(pattern) == StorageMode::device_private) return 1;
  const TransferTimes& times = TransferTimes::calibrated(device_);
  return times.seconds(Transfer::copy_and_read, bytes) / times.seconds(Transfer::read_in_place, bytes);
}

void MemoryAdvisor::track_zero_copy(int64_t bytes) const {
  if (bytes < 0) fail("track_zero_copy: the size can't be {}", bytes);
  Internal::state(device_).traffic().count_zero_copy(bytes);
}

MemoryStatistics MemoryAdvisor::statistics() const {
  const Traffic& traffic = Internal::state(device_).traffic();
  MemoryStatistics statistics{.zero_copy_operations = traffic.zero_copy_operations,
                              .zero_copy_bytes = traffic.zero_copy_bytes,
                              .copied_bytes = traffic.copied_bytes};
  if (statistics.zero_copy_bytes == 0) return statistics;

  const auto operations = static_cast<double>(statistics.zero_copy_operations);
  statistics.mean_zero_copy_bytes = static_cast<double>(statistics.zero_copy_bytes) / operations;
  const auto mean = static_cast<int64_t>(statistics.mean_zero_copy_bytes);
  const TransferTimes& times = TransferTimes::calibrated(device_);
  const double saved = times.seconds(Transfer::copy_and_read, mean) - times.seconds(Transfer::read_in_place, mean);
  statistics.saved_microseconds = operations * saved * 1e6;
  return statistics;
}

}  // namespace baton
