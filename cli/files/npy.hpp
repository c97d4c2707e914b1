// NumPy's .npy files.
#pragma once

#include <filesystem>

#include "baton/graph.hpp"

namespace baton::cli {

/// In C or Fortran order, either byte order, and any header version. Throws InvalidArgument.
Tensor read_npy(const std::filesystem::path& path);
/// NumPy has no bf16 or fp8, so those are read and written as f32, which holds them exactly.
Tensor read_input(const std::filesystem::path& path, const std::vector<Port>& ports, std::string_view name);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);
/// A digest of the dtype, shape and values. It is the same after the tensor was written to a file and read back.
std::string npy_digest(const Tensor& tensor);

}  // namespace baton::cli
