// Devices, and the streams that order work on them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "baton/capabilities.hpp"
#include "baton/opaque.hpp"

#pragma GCC visibility push(default)
namespace baton {

class Stream;

/// A handle to a device, cheap to copy. A device lasts as long as the process, and any thread may use it.
class Device {
 public:
  /// "cpu", "cuda" or "cuda:1". Throws DeviceError, with the reason, if this machine has no such device, and
  /// InvalidArgument if the name is not a valid one.
  explicit Device(std::string_view name);

  static Device cpu();

  /// The first of `devices()`.
  static Device best();

  /// As "cuda:0" or "cpu".
  const std::string& id() const;

  /// As "NVIDIA H100 80GB HBM3".
  const std::string& hardware() const;

  /// The first call loads the device's vendor libraries.
  const Capabilities& capabilities() const;

  /// The default stream, for ops that are given none.
  Stream stream() const;

  /// Releases the freed buffers that the memory pool keeps for reuse.
  void release_cached_memory() const;

  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend Internal;
  explicit Device(DeviceState* state) : state_(state) {}

  DeviceState* state_;
};

/// This machine's devices, best first. The CPU is always the last.
std::vector<Device> devices();

inline const std::string& to_string(const Device& device) { return device.id(); }

/// Work on one stream runs in order. Work on different streams is ordered only where it touches the same buffer of
/// Baton's and one side writes. Copies of a Stream are the same stream. On the CPU, work is done when its call returns.
class Stream {
 public:
  /// A new stream.
  explicit Stream(const Device& device);

  /// The caller's own stream, such as a cudaStream_t. It must outlive this object and its copies.
  static Stream wrap(const Device& device, void* native);

  Device device() const;

  /// The platform's handle, such as a cudaStream_t. Null on the CPU.
  void* native() const;

  /// Waits for the work so far. Throws DeviceError if it failed.
  void synchronize() const;

 private:
  friend Internal;
  explicit Stream(std::shared_ptr<StreamState> state) : state_(std::move(state)) {}

  std::shared_ptr<StreamState> state_;
};

}  // namespace baton
#pragma GCC visibility pop
