#include <algorithm>
#include <deque>

#include "core/log.hpp"
#include "core/threads/thread_pool.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"
#include "metal/metal.hpp"
#include "runtime/device_state.hpp"
#include "runtime/thread_limit.hpp"

namespace baton {
namespace {

struct Found {
  std::vector<Device> devices;
  std::string why_none;
};

/// Each kind of device is discovered at its first use, so a program that only names the CPU opens no driver.
struct DeviceKind {
  std::string_view name;
  Discovery (*discover)();
  Lazy<Found> lazy_found{};

  const Found& found() {
    return lazy_found.get([&] {
      Discovery discovery = discover();
      Found result{.why_none = std::move(discovery.why_none)};
      for (std::shared_ptr<Backend>& backend : discovery.devices) result.devices.push_back(adopt(std::move(backend)));
      if (result.devices.empty()) log_message(LogLevel::info, "no {} device: {}", name, result.why_none);
      return result;
    });
  }
};

/// Best first.
std::span<DeviceKind> device_kinds() {
  return once([] {
    return std::array<DeviceKind, 3>{{{"cuda", cuda::discover}, {"metal", metal::discover}, {"cpu", cpu::discover}}};
  });
}

Device find_device(std::string_view name) {
  const std::string_view kind_name = name.substr(0, name.find(':'));
  const auto kind = std::ranges::find(device_kinds(), kind_name, &DeviceKind::name);
  if (kind == device_kinds().end()) {
    std::vector<std::string_view> names;
    for (const DeviceKind& known : device_kinds()) names.push_back(known.name);
    fail("unknown device {}: expected one of {}, with a number after a colon if need be", in_quotes(name),
         joined(names));
  }
  const Found& found = kind->found();
  if (found.devices.empty()) fail<DeviceError>("there is no {} device: {}", kind_name, found.why_none);
  if (name == kind_name || name.substr(kind_name.size()) == ":0") return found.devices.front();
  const auto device = std::ranges::find(found.devices, name, &Device::id);
  if (device == found.devices.end()) {
    fail<DeviceError>("there is no device {}: this machine has {}", in_quotes(name), joined(found.devices));
  }
  return *device;
}

}  // namespace

const Capabilities& DeviceState::capabilities() {
  return capabilities_.get([&] { return backend_->capabilities(); });
}

const Stream& DeviceState::stream() {
  return stream_.get([&] { return Stream{Internal::handle(*this)}; });
}

Stream DeviceState::spare_stream() {
  const std::scoped_lock lock{mutex_};
  const auto idle = std::ranges::find(spare_streams_, 1, [](const auto& one) { return one.use_count(); });
  if (idle != spare_streams_.end()) return Internal::handle(*idle);
  return Internal::handle(spare_streams_.emplace_back(std::make_shared<StreamState>(*this, backend_->make_queue())));
}

const std::string& DeviceState::store_prefix() {
  return store_prefix_.get([&] { return formatted("baton {}\n{}\n", BATON_VERSION, backend_->fingerprint()); });
}

void DeviceState::keep_for_captured_work(std::shared_ptr<const void> resource) {
  const std::scoped_lock lock{mutex_};
  captured_.push_back(std::move(resource));
}

Buffer DeviceState::workspace_for_capture(const Queue& queue, int64_t bytes) {
  const std::pair key{queue.capture_id(), queue.native()};
  const std::scoped_lock lock{mutex_};
  if (const auto known = capture_workspaces_.find(key);
      known != capture_workspaces_.end() && known->second.size() >= bytes)
    return known->second;
  const auto workspace = std::make_shared<const Buffer>(allocate_for(queue, Internal::handle(*this), bytes));
  captured_.push_back(workspace);
  return capture_workspaces_.insert_or_assign(key, *workspace).first->second;
}

Device adopt(std::shared_ptr<Backend> backend) {
  static constinit Mutex mutex;
  auto& states = once([] { return std::deque<DeviceState>{}; });
  const std::scoped_lock lock{mutex};
  return Internal::handle(states.emplace_back(std::move(backend)));
}

Device with_thread_limit(const Device& device, std::optional<int> threads) {
  if (!threads || !Internal::state(device).is_host()) return device;
  auto& limited = once([] { return std::array<Lazy<Device>, max_threads>{}; });
  return limited.at(*threads - 1).get([&] { return adopt(cpu::make_backend_with_threads(*threads)); });
}

std::vector<Device> devices() {
  std::vector<Device> all;
  for (DeviceKind& kind : device_kinds())
    all.insert(all.end(), kind.found().devices.begin(), kind.found().devices.end());
  return all;
}

std::vector<std::pair<std::string, std::string>> missing_backends() {
  std::vector<std::pair<std::string, std::string>> missing;
  for (DeviceKind& kind : device_kinds()) {
    if (kind.found().devices.empty()) missing.emplace_back(kind.name, kind.found().why_none);
  }
  return missing;
}

Device::Device(std::string_view name) : Device(find_device(name)) {}

Device Device::cpu() {
  return once([] { return Device{"cpu"}; });
}

Device Device::best() {
  return once([] { return devices().front(); });
}

const std::string& Device::id() const { return state_->backend().description().id; }

const std::string& Device::hardware() const { return state_->backend().description().hardware; }

const Capabilities& Device::capabilities() const { return state_->capabilities(); }

Stream Device::stream() const { return state_->stream(); }

void Device::release_cached_memory() const { state_->pool().release_all(); }

}  // namespace baton
