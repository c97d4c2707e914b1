// NumPy's .npy files.
#pragma once

#include <filesystem>

#include "baton/tensor.hpp"

namespace baton::cli {

/// In C or Fortran order, either byte order, and any header version. Throws InvalidArgument.
Tensor read_npy(const std::filesystem::path& path);
/// NumPy has no bf16 or fp8, so those are written as f32, which holds them exactly.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace baton::cli
