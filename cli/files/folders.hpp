// Looking into folders without an exception for what can't be looked at. That fails when it is read.
#pragma once

#include <filesystem>
#include <set>

#include "core/text.hpp"

namespace baton::cli {

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::is_directory(path, unreadable);
}

/// A link to nothing is there too.
inline bool is_there(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(std::filesystem::symlink_status(path, unreadable));
}

inline std::set<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code unreadable;
  return {std::filesystem::directory_iterator{folder, unreadable}, std::filesystem::directory_iterator{}};
}

inline void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("can't make the folder {}: {}", in_quotes(folder.string()), error.message());
}

}  // namespace baton::cli
