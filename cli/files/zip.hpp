// Reads zip archives, as `numpy.savez` and `numpy.savez_compressed` write them.
#pragma once

#include <map>
#include <vector>

#include "core/files.hpp"

namespace baton::cli {

/// It takes zip64, and entries that are stored or deflated. Its functions throw InvalidArgument, without the path.
class ZipArchive {
 public:
  /// `file` must outlive this.
  explicit ZipArchive(const InputFile& file);

  /// Whether the file starts as an archive does.
  static bool is_one(const InputFile& file);

  /// In alphabetical order.
  std::vector<std::string> names() const;
  /// An entry's contents, which match its checksum.
  std::string read(const std::string& name) const;

 private:
  struct Entry {
    int64_t flags = 0;
    int64_t method = 0;
    int64_t checksum = 0;
    int64_t compressed_bytes = 0;
    int64_t bytes = 0;
    int64_t header_offset = 0;
  };

  /// Adds the entry of the central directory's record at the start of `directory`, and returns that record's length.
  std::size_t add_entry(std::string_view directory);

  const InputFile& file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace baton::cli
