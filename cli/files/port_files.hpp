// The .npy files that stand for a model's inputs or outputs in a folder.
#pragma once

#include <filesystem>
#include <map>

#include "baton/graph.hpp"

namespace baton::cli {

/// Maps each port's name to a file name. Whatever the ports are called, the file names are distinct and contain no
/// slash.
std::map<std::string, std::string> file_names_for(const std::vector<Port>& ports);

/// The model's file, and those of its external weights.
std::vector<std::string> files_of_model(const std::filesystem::path& model);

/// Throws InvalidArgument if `destination` is one of `sources`. It compares files and not their names, so a link or
/// another spelling of the path is caught too.
void refuse_to_overwrite(const std::vector<std::string>& sources, const std::filesystem::path& destination,
                         const std::string& what, std::string_view flag);

/// The same for each file that `write_outputs` would write.
void refuse_to_overwrite(const std::vector<std::string>& sources, const std::map<std::string, std::string>& names,
                         const std::filesystem::path& folder);

/// Throws Error if two of the names lead to one file, as on a case-insensitive file system.
void write_outputs(const Tensors& outputs, const std::map<std::string, std::string>& names,
                   const std::filesystem::path& folder);

}  // namespace baton::cli
