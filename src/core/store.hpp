// The on-disk cache, called the store: measured routes, compiled kernels and calibrations.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/arithmetic.hpp"

namespace baton {

/// A map from a section and a key to bytes, with one file for each entry. Any number of threads and processes may
/// share it. An entry that is missing, damaged, open to other users or of another format version is a miss, and a
/// failed write is logged: neither throws.
class Store {
 public:
  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
  };

  static constexpr int format_version = 1;
  static constexpr int64_t default_limit = int64_t{512} << 20;

  /// An empty `directory` gives a store that remembers nothing.
  explicit Store(std::filesystem::path directory, int64_t limit = default_limit);

  /// The store in BATON_CACHE_DIR, or else in the user's cache folder.
  static Store from_environment();

  /// `section` is a plain word that names a folder, such as "routes". `key` is any text, of any length.
  std::optional<std::string> get(std::string_view section, std::string_view key) const;
  void put(std::string_view section, std::string_view key, std::string_view value) const;

  /// Serialises the entries that were read or written since that time. `unpack` adds them to another store.
  std::string pack(std::filesystem::file_time_type since) const;
  void unpack(std::string_view packed) const;

  /// Throws, with the reason, if `put` could not write.
  void require_writable() const;

  std::map<std::string, Usage> usage() const;

  /// Removes the entries least recently used until at most `bytes` remain, and returns what it removed.
  Usage trim(int64_t bytes) const;

  const std::filesystem::path& directory() const { return directory_; }
  int64_t limit() const { return limit_; }

 private:
  void write_entry(const std::filesystem::path& entry, std::string_view value) const;

  std::filesystem::path directory_;
  int64_t limit_;
};

}  // namespace baton
