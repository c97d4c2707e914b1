// The orchestrator: it picks the vendor's library, an own kernel or the CPU, says why, and keeps count.
#pragma once

#include <functional>

#include "baton/log.hpp"
#include "baton/ops.hpp"

#pragma GCC visibility push(default)
namespace baton {

struct OrchestratorOptions {
  /// The default is that of the environment variable BATON_TUNING, or else automatic.
  std::optional<Tuning> tuning;

  /// The policy: empty for any route, or as `CallOptions::route`.
  std::string route;

  Logger logger;
};

/// How one image and its filters lie in memory, which is also how their tensors are indexed.
enum class ImageLayout : std::uint8_t {
  planar,         ///< [c, h, w] and [o, c, r, s].
  channels_last,  ///< [h, w, c] and [o, r, s, c].
};

struct ImageConv2dOptions {
  Pair stride = 1;
  Padding padding = 0;
  ImageLayout layout = ImageLayout::planar;
};

/// Runs ops for one device. Host data is offloaded only if that is faster, transfers included, and the call returns
/// with its result ready. Data on the device stays there. Many threads may use it at once.
class Orchestrator {
 public:
  explicit Orchestrator(const Device& device = Device::best(), OrchestratorOptions options = {});

  /// Each writes into its last tensor. Make tensors of plain memory with `view`.
  void matmul(const Tensor& a, const Tensor& b, const Tensor& c, const MatmulOptions& options = {}) const;
  void conv2d(const Tensor& image, const Tensor& filter, const Tensor& output,
              const ImageConv2dOptions& options = {}) const;
  void relu(const Tensor& input, const Tensor& output) const;

  /// As `baton::explain`, with this orchestrator's device and settings.
  Explanation explain(const std::function<void(const CallOptions&)>& op) const;

  /// Neither reading nor resetting the metrics waits for the device.
  Metrics metrics() const;
  void reset_metrics();

  const Device& device() const { return device_; }

 private:
  friend Internal;

  Device device_;
  std::shared_ptr<Routers> routers_;
};

/// Says which route an op would take, and why, without running it. Under `Tuning::measure` it times the candidates.
///
///     explain([&](const CallOptions& call) { matmul(a, b, {}, call); })
Explanation explain(const std::function<void(const CallOptions&)>& op, CallOptions call = {});

}  // namespace baton
#pragma GCC visibility pop
