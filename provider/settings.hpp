// What a session asks of Baton: the provider's options, and the session's number of threads.
#pragma once

#include "baton/graph.hpp"
#include "core/lazy.hpp"
#include "ort.hpp"

namespace baton::provider {

class Settings {
 public:
  /// Throws InvalidArgument for an option that is unknown or invalid, and DeviceError for a device that is missing.
  explicit Settings(const OrtSessionOptions* session);

  const Device& device() const { return device_; }
  bool takes_all() const { return takes_all_; }
  /// `run` is any run of the session. Any thread may call this.
  GraphOptions graph_options(const OrtKernelContext* run) const;

 private:
  void set(std::string_view name, std::string_view value);

  Device device_ = Device::cpu();
  GraphOptions options_;
  bool takes_all_ = false;
  mutable Lazy<std::optional<int>> thread_limit_;
};

}  // namespace baton::provider
