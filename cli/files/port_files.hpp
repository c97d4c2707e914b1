// The .npy files that stand for a model's inputs or outputs in a folder.
#pragma once

#include <filesystem>
#include <map>

#include "baton/graph.hpp"

namespace baton::cli {

/// A file's name for each port's. A port's may hold anything, but no file leaves its folder or is another's.
std::map<std::string, std::string> file_names_for(const std::vector<Port>& ports);

/// Throws Error if the file system takes two of the names for one, as it may where they differ only in case.
void write_outputs(const Tensors& outputs, const std::map<std::string, std::string>& names,
                   const std::filesystem::path& folder);

}  // namespace baton::cli
