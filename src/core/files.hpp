// Reading files, and writing whole ones.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/arithmetic.hpp"

namespace baton {

/// Seconds and nanoseconds.
using FileTime = std::pair<int64_t, int64_t>;

/// The inode's ctime. Unlike the modification time, no tool can set it.
FileTime time_of_change(const struct stat& status);

/// An open regular file. It stays readable after it was deleted or replaced, and any thread may read it.
class InputFile {
 public:
  /// Throws InvalidArgument with the path and the system's reason.
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return status_.st_size; }
  int descriptor() const { return descriptor_; }
  /// Whether nobody but this user and the administrator can have written it.
  bool is_trusted() const;

  /// Throws InvalidArgument if the file was written to since it was opened.
  void require_unchanged() const;
  /// Fills `bytes`. Throws InvalidArgument if the file is too short, or was written to since it was opened.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  /// Up to `count` bytes, without checking whether the file has changed.
  std::string read(int64_t offset, int64_t count) const;

 private:
  std::size_t read_some(int64_t offset, std::span<std::byte> bytes) const;

  std::filesystem::path path_;
  int descriptor_;
  struct stat status_{};
};

enum class Readers : bool { anyone, owner };

/// Writes the concatenated pieces atomically: to a temporary file whose name ends in ".partial", which is then renamed.
/// Throws Error.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                Readers readers = Readers::anyone);
/// Whether `path` is named like one of `write_file`'s temporary files.
bool is_partial_file(const std::filesystem::path& path);

}  // namespace baton
