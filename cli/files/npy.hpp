// NumPy's .npy files.
#pragma once

#include <filesystem>

#include "baton/graph.hpp"

namespace baton::cli {

/// In C or Fortran order, either byte order, and any header version. Throws InvalidArgument.
Tensor read_npy(const std::filesystem::path& path);
/// Whether it is there, and as long as its header says.
bool is_whole_npy(const std::filesystem::path& path);
/// NumPy has no bf16 or fp8, so a file of f32, which holds them exactly, stands for those both ways.
Tensor read_input(const std::filesystem::path& path, const std::vector<Port>& ports, std::string_view name);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace baton::cli
