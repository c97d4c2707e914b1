// NumPy's .npy files.
#pragma once

#include <filesystem>

#include "baton/tensor.hpp"
#include "core/files.hpp"

namespace baton::cli {

/// In C or Fortran order, either byte order, and any header version. Throws InvalidArgument.
Tensor read_npy(const std::filesystem::path& path);
/// The same for an open file, and for a file's bytes. Their errors don't name it.
Tensor parse_npy(const InputFile& file);
Tensor parse_npy(std::string_view bytes);

/// NumPy has no bf16 or fp8, so those are written as f32, which holds them exactly.
bool is_numpy_dtype(DType dtype);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);
/// A digest of the dtype, shape and values. It is the same after the tensor was written to a file and read back.
std::string npy_digest(const Tensor& tensor);

}  // namespace baton::cli
