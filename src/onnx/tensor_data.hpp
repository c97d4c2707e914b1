// ONNX's dtypes, and the tensors that a file holds or points to.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "graph/ir/builder.hpp"
#include "onnx/model_files.hpp"

namespace baton::onnx {

/// Throws Unsupported, with ONNX's name for it, if Baton has no such dtype.
DType dtype_from_code(int64_t code);

struct NamedTensor {
  std::string name;
  Snapshot snapshot;
};

/// The model's own file, and its bytes in memory while it is parsed.
struct ModelImage {
  PrivateCopy copy;
  std::string_view bytes;
};

/// `message` is a TensorProto within `image.bytes`. A large tensor stays in the private copy of its file, and is read
/// from there each time that it is needed.
NamedTensor read_tensor(std::string_view message, const ModelImage& image, ModelFiles& files);

/// Fills its argument with a tensor's bytes, laid out as in `raw_data`.
using ReadBytes = std::function<void(std::span<std::byte>)>;
/// A tensor whose type has ONNX's `code`. If it is large, `read` is called each time that it is needed.
Snapshot raw_tensor(int64_t code, const Dims& shape, ReadBytes read);

/// A new host tensor of real numbers or of integers.
Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const double> values);
Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const int64_t> values);

}  // namespace baton::onnx
