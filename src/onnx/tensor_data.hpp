// ONNX's dtypes, and the tensors that a file holds or points to.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "graph/builder.hpp"

namespace baton::onnx {

/// Throws Unsupported, with ONNX's name for it, if Baton has no such dtype.
DType dtype_from_code(int64_t code);

struct NamedTensor {
  std::string name;
  Snapshot snapshot;
  std::optional<std::string> file;  ///< Where it is external.
};

/// `message` is a TensorProto. External data must lie within `folder`.
NamedTensor read_tensor(std::string_view message, const std::filesystem::path& folder);

/// A new host tensor of real numbers or of integers.
Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const double> values);
Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const int64_t> values);

}  // namespace baton::onnx
