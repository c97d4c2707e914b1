// The .npy files that stand for a model's inputs or outputs in a folder.
#pragma once

#include <filesystem>
#include <map>

#include "baton/graph.hpp"

namespace baton::cli {

/// Maps each port's name to a file name. Whatever the ports are called, the file names are distinct and contain no
/// slash.
std::map<std::string, std::string> file_names_for(const std::vector<Port>& ports);

/// Throws Error if two of the names lead to one file, as on a case-insensitive file system.
void write_outputs(const Tensors& outputs, const std::map<std::string, std::string>& names,
                   const std::filesystem::path& folder);

}  // namespace baton::cli
