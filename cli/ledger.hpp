// The file .baton-inputs, which says which state of which files each folder of results is to be of.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/files.hpp"

namespace baton::cli {

class Ledger {
 public:
  /// Reads the one in `results`. One that is missing, damaged or of another version vouches for no result.
  explicit Ledger(std::filesystem::path results);

  /// Whether it was read, and no run has ever been given an item for this folder.
  bool disowns(const std::string& folder) const;
  /// Notes that `folder` is for the files with this identity. Gives the time up to which its results are of others.
  FileTime assign(const std::string& folder, const std::string& identity, FileTime newest_result);
  void save() const;

 private:
  struct Entry {
    std::string identity;
    FileTime foreign_until;
  };

  std::filesystem::path results_;
  bool was_read_ = false;
  std::map<std::string, Entry> entries_;
};

}  // namespace baton::cli
