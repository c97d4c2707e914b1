// The plugin's entry points, and the factory that makes a Provider for each session.
//
// The provider attaches to ONNX Runtime's CPU device, whichever device Baton runs on, because ONNX Runtime often fails
// to discover a GPU. Its tensors are all in host memory, so it has no allocator, data transfer or stream. The callbacks
// for those must be set all the same: ONNX Runtime calls some without looking.
#include "provider.hpp"

namespace baton::provider {
namespace {

void offer_cpu_device(OrtEpFactory* factory, std::span<const OrtHardwareDevice* const> hardware,
                      std::span<OrtEpDevice*> room, std::size_t& count) {
  count = 0;
  for (const OrtHardwareDevice* device : hardware) {
    if (room.empty() || ort().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU) continue;
    check(ort().GetEpApi()->CreateEpDevice(factory, device, nullptr, nullptr, room.data()));
    count = 1;
    return;
  }
}

template <class Object>
OrtStatus* give_none(Object** object) {
  *object = nullptr;
  return nullptr;
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{.ort_version_supported = ORT_API_VERSION};
  factory.GetName = [](const OrtEpFactory*) noexcept { return provider_name; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Baton"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return BATON_VERSION; };
  factory.GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware, std::size_t size,
                                   OrtEpDevice** devices, std::size_t room, std::size_t* count) noexcept {
    return guarded([&] { offer_cpu_device(self, {hardware, size}, {devices, room}, *count); });
  };
  factory.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, std::size_t,
                        const OrtSessionOptions* session, const OrtLogger* logger, OrtEp** provider) noexcept {
    return guarded([&] { *provider = std::make_unique<Provider>(session, *logger).release(); });
  };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };

  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept { return give_none(allocator); };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    return give_none(transfer);
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  factory.CreateSyncStreamForDevice = [](OrtEpFactory*, const OrtMemoryDevice*, const OrtKeyValuePairs*,
                                         OrtSyncStreamImpl** stream) noexcept { return give_none(stream); };
  return factory;
}

}  // namespace
}  // namespace baton::provider

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                             OrtEpFactory** factories, std::size_t room, std::size_t* count) noexcept {
  using namespace baton::provider;
  if (!attach(*base)) return ort().CreateStatus(ORT_FAIL, "Baton's provider needs ONNX Runtime 1.23 or later");
  if (room == 0) return ort().CreateStatus(ORT_INVALID_ARGUMENT, "there is no room for Baton's factory");
  return guarded([&] {
    factories[0] = std::make_unique<OrtEpFactory>(make_factory()).release();
    *count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete factory;
  return nullptr;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
