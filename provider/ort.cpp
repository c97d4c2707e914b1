#include "ort.hpp"

#include <atomic>

#include "core/over_limit.hpp"

namespace baton::provider {
namespace {

constexpr int oldest_ort = 23;

std::atomic<const OrtApi*> attached_api{nullptr};
std::atomic<int> attached_version{0};

}  // namespace

bool attach(const OrtApiBase& base) {
  const std::string_view text = base.GetVersionString();
  attached_version = static_cast<int>(std::strtol(&text[text.find('.') + 1], nullptr, 10));
  // The table of functions only grows, so the first version's is enough to report an error.
  attached_api = base.GetApi(attached_version < oldest_ort ? 1 : std::min<int>(attached_version, ORT_API_VERSION));
  return attached_version >= oldest_ort;
}

const OrtApi& ort() { return *attached_api.load(std::memory_order_relaxed); }

int ort_version() { return attached_version; }

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(ort().ReleaseStatus)> owner{status, ort().ReleaseStatus};
  throw Error{ort().GetErrorMessage(status)};
}

OrtStatus* current_failure() noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    // On EP_FAIL, ONNX Runtime's Python session goes on without the provider. That can't help an invalid input.
    const bool is_invalid =
        dynamic_cast<const InvalidArgument*>(&error) != nullptr && dynamic_cast<const OverLimit*>(&error) == nullptr;
    return ort().CreateStatus(is_invalid ? ORT_INVALID_ARGUMENT : ORT_EP_FAIL, error.what());
  } catch (...) {
    return ort().CreateStatus(ORT_EP_FAIL, "an exception of unknown type");
  }
}

HostTensor::HostTensor(const OrtValue* value) {
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, decltype(ort().ReleaseTensorTypeAndShapeInfo)> type{
      get(ort().GetTensorTypeAndShape, value), ort().ReleaseTensorTypeAndShapeInfo};
  const OrtTensorTypeAndShapeInfo* const info = type.get();
  type_code = get(ort().GetTensorElementType, info);
  shape = Dims{get_list(ort().GetDimensionsCount, ort().GetDimensions, info)};
  bytes = {static_cast<const std::byte*>(get(ort().GetTensorData, value)), get(ort().GetTensorSizeInBytes, value)};
}

void log_to_session(const OrtLogger& logger, OrtLoggingLevel level, const std::string& message) {
  check(ort().Logger_LogMessage(&logger, level, message.c_str(), "baton", 0, provider_name));
}

}  // namespace baton::provider
