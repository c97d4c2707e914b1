// File system queries that don't throw. An unreadable path gets its error later, when it is opened.
#pragma once

#include <filesystem>
#include <set>

#include "core/text.hpp"

namespace baton::cli {

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code unreadable;
  return std::filesystem::is_directory(path, unreadable);
}

/// True for a dangling symbolic link too.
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
