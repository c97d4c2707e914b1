#include "runtime/transfer_times.hpp"

#include <algorithm>
#include <cstring>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "runtime/device_state.hpp"

namespace baton {
namespace {

constexpr std::string_view section = "transfers";

double median_seconds(const std::function<void()>& work, int64_t bytes) {
  constexpr int64_t steady_bytes = 4 << 20;  // A longer transfer varies little, and is slow to repeat.
  std::vector<double> samples(bytes > steady_bytes ? 3 : 15);
  work();
  for (double& sample : samples) {
    const double start = now_seconds();
    work();
    sample = now_seconds() - start;
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

/// A kernel that reads `bytes` once, and writes them to the device's own memory.
std::shared_ptr<const Launcher> reader(const Backend& backend, int64_t bytes) {
  const Operand words{row_major({bytes / size_of(DType::f32)}), DType::f32};
  Offers offers;
  backend.offer({Map{}, words.shape, {words}, {{Expr::read(0, words.dtype), words}}}, offers);
  std::erase_if(offers.routes, [](const Route& route) { return route.specialised || route.vendor; });
  if (offers.routes.empty()) fail<DeviceError>("{} has no kernel to calibrate with", backend.description().id);
  return std::ranges::min_element(offers.routes, {}, &Route::predicted_seconds)->prepare().launcher;
}

}  // namespace

TransferTimes TransferTimes::typical() {
  constexpr double latency = 12e-6;
  constexpr double rate = 10e9;
  TransferTimes times;
  for (auto& curve : times.seconds_) {
    std::ranges::transform(sizes, curve.begin(),
                           [](int64_t bytes) { return latency + static_cast<double>(bytes) / rate; });
  }
  return times;
}

std::optional<TransferTimes> TransferTimes::remembered(const Device& device) {
  DeviceState& state = Internal::state(device);
  const std::optional<std::string> bytes = state.store().get(section, state.store_prefix());
  TransferTimes times;
  if (!bytes || bytes->size() != sizeof times.seconds_) return std::nullopt;
  std::memcpy(times.seconds_.data(), bytes->data(), bytes->size());
  return times;
}

const TransferTimes& TransferTimes::calibrated(const Device& device) {
  return Internal::state(device).transfer_times.get([&] {
    const std::optional<TransferTimes> known = remembered(device);
    return known ? *known : measured(device);
  });
}

TransferTimes TransferTimes::measured(const Device& device) {
  DeviceState& state = Internal::state(device);
  Backend& backend = state.backend();
  const std::unique_ptr<Queue> queue = backend.make_queue();
  std::vector<std::byte> ordinary(sizes.back(), std::byte{1});
  const auto shared = backend.allocate(sizes.back(), StorageMode::shared);
  const auto copied = backend.allocate(sizes.back(), StorageMode::device_private);
  const auto written = backend.allocate(sizes.back(), StorageMode::device_private);
  std::memcpy(shared->host(), ordinary.data(), ordinary.size());

  TransferTimes times;
  for (std::size_t point = 0; point < sizes.size(); ++point) {
    const int64_t bytes = sizes[point];
    const auto kernel = reader(backend, bytes);
    const auto upload = [&] { queue->upload(copied->address(), ordinary.data(), bytes); };
    const auto read = [&](const Memory& source) {
      kernel->launch({.operands = std::array{source.address(), written->address()}}, *queue);
    };
    const auto measure = [&](Transfer transfer, const std::function<void()>& work) {
      const auto work_and_wait = [&] {
        work();
        queue->synchronize();
      };
      times.seconds_[static_cast<int>(transfer)][point] = median_seconds(work_and_wait, bytes);
    };
    measure(Transfer::upload, upload);
    measure(Transfer::download, [&] { queue->download(ordinary.data(), copied->address(), bytes); });
    measure(Transfer::read_in_place, [&] { read(*shared); });
    measure(Transfer::copy_and_read, [&] {
      upload();
      read(*copied);
    });
  }
  state.store().put(section, state.store_prefix(),
                    {reinterpret_cast<const char*>(times.seconds_.data()), sizeof times.seconds_});
  return times;
}

double TransferTimes::seconds(Transfer transfer, int64_t bytes) const {
  const auto& curve = seconds_[static_cast<int>(transfer)];
  if (bytes <= sizes.front()) return curve.front();
  if (bytes >= sizes.back()) return curve.back() * static_cast<double>(bytes) / sizes.back();
  const auto above = std::ranges::upper_bound(sizes, bytes) - sizes.begin();
  const double share =
      static_cast<double>(bytes - sizes[above - 1]) / static_cast<double>(sizes[above] - sizes[above - 1]);
  return curve[above - 1] + share * (curve[above] - curve[above - 1]);
}

}  // namespace baton
