// ONNX Runtime's C interface, with errors as exceptions on this side of it and as statuses on the other.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>
#include <vector>

#include "baton/tensor.hpp"

namespace baton::provider {

inline constexpr const char* provider_name = "BatonExecutionProvider";

/// Takes the functions of the ONNX Runtime that loads the plugin. False if that is older than 1.23.
bool attach(const OrtApiBase& base);
const OrtApi& ort();
/// The minor version of that ONNX Runtime, as 24 for 1.24.2.
int ort_version();

/// Throws Error unless the status is null, and releases it.
void check(OrtStatus* status);

/// The current exception as a status.
OrtStatus* current_failure() noexcept;

/// Every function that ONNX Runtime calls runs in this, because no exception may cross the C interface.
template <class Action>
OrtStatus* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return current_failure();
  }
}

/// What a function such as `Node_GetName` writes through its last parameter.
template <class Handle, class Result>
Result get(OrtStatus* (*function)(const Handle*, Result*) noexcept, const Handle* handle) {
  Result result{};
  check(function(handle, &result));
  return result;
}

/// The list behind a pair of functions such as `Graph_GetNumNodes` and `Graph_GetNodes`.
template <class Handle, class Item>
std::vector<Item> get_list(OrtStatus* (*count)(const Handle*, std::size_t*) noexcept,
                           OrtStatus* (*read)(const Handle*, Item*, std::size_t) noexcept, const Handle* handle) {
  std::vector<Item> items(get(count, handle));
  if (!items.empty()) check(read(handle, items.data(), items.size()));
  return items;
}

/// A tensor that ONNX Runtime owns, in host memory.
struct HostTensor {
  explicit HostTensor(const OrtValue* value);

  int64_t type_code = 0;
  Dims shape;
  std::span<const std::byte> bytes;
};

void log_to_session(const OrtLogger& logger, OrtLoggingLevel level, const std::string& message);

}  // namespace baton::provider
