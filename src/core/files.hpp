// Reading and writing whole files.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace baton {

/// Throws InvalidArgument with the path and the system's reason.
std::string read_file(const std::filesystem::path& path);

/// Writes the pieces in turn. The file appears whole or not at all, also to other processes. Throws Error.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace baton
