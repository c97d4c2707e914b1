// ONNX's dtypes, and the tensors that a file holds or points to.
#pragma once

#include <string>
#include <string_view>

#include "graph/builder.hpp"
#include "onnx/model_files.hpp"

namespace baton::onnx {

/// Throws Unsupported, with ONNX's name for it, if Baton has no such dtype.
DType dtype_from_code(int64_t code);

struct NamedTensor {
  std::string name;
  Snapshot snapshot;
};

/// `message` is a TensorProto, and a part of `image`, which is the whole model file. A large tensor stays in its file,
/// and is read from there each time that it is needed.
NamedTensor read_tensor(std::string_view message, std::string_view image, ModelFiles& files);

/// The same values, held in memory.
Snapshot in_memory(const Snapshot& snapshot);

/// A new host tensor of real numbers or of integers.
Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const double> values);
Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const int64_t> values);

}  // namespace baton::onnx
