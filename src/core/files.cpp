#include "core/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "core/text.hpp"

namespace baton {
namespace {

/// macOS refuses a read or write of 2 GiB or more.
constexpr std::size_t most_bytes_a_call = std::size_t{1} << 30;

std::string system_reason(int error) { return std::generic_category().message(error); }

/// Returns the system's error number, or 0.
int write_all(int descriptor, std::span<const std::string_view> pieces) {
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = write(descriptor, piece.data(), std::min(piece.size(), most_bytes_a_call));
      if (count < 0 && errno != EINTR) return errno;
      piece.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }
  return 0;
}

FileTime time_of_write(const struct stat& status) {
#if defined(__APPLE__)
  return {status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
  return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
}

}  // namespace

FileTime time_of_change(const struct stat& status) {
#if defined(__APPLE__)
  return {status.st_ctimespec.tv_sec, status.st_ctimespec.tv_nsec};
#else
  return {status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
#endif
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  const int error = descriptor_ < 0 || fstat(descriptor_, &status_) != 0 ? errno : 0;
  if (error == 0 && S_ISREG(status_.st_mode)) return;
  if (descriptor_ >= 0) close(descriptor_);
  const char* const other_kind = S_ISDIR(status_.st_mode) ? "it is a folder" : "it is no regular file";
  fail("can't read {}: {}", in_quotes(path.string()), error != 0 ? system_reason(error) : other_kind);
}

InputFile::~InputFile() { close(descriptor_); }

bool InputFile::is_trusted() const {
  return (status_.st_uid == geteuid() || status_.st_uid == 0) && (status_.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::size_t InputFile::read_some(int64_t offset, std::span<std::byte> bytes) const {
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count =
        pread(descriptor_, &bytes[done], std::min(bytes.size() - done, most_bytes_a_call), offset + done);
    if (count == 0) break;
    if (const int error = errno; count < 0 && error != EINTR)
      fail("can't read {}: {}", in_quotes(path_.string()), system_reason(error));
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

void InputFile::require_unchanged() const {
  struct stat now{};
  fstat(descriptor_, &now);
  if (now.st_size != size() || time_of_write(now) != time_of_write(status_))
    fail("{} was written to while it was being read. Load it again", in_quotes(path_.string()));
}

void InputFile::read(int64_t offset, std::span<std::byte> bytes) const {
  const bool is_whole = read_some(offset, bytes) == bytes.size();
  require_unchanged();
  if (!is_whole) fail("{} is cut short", in_quotes(path_.string()));
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  std::string bytes(std::clamp<int64_t>(size() - offset, 0, count), '\0');
  bytes.resize(read_some(offset, std::as_writable_bytes(std::span{bytes})));
  return bytes;
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces, Readers readers) {
  std::random_device random;
  const auto partial = path.parent_path() / formatted(".{:08x}{:08x}.partial", random(), random());
  const int descriptor =
      open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, readers == Readers::owner ? 0600 : 0666);
  int error = descriptor < 0 ? errno : write_all(descriptor, pieces);
  if (descriptor >= 0 && close(descriptor) != 0 && error == 0) error = errno;
  if (error == 0 && rename(partial.c_str(), path.c_str()) != 0) error = errno;
  if (error == 0) return;
  unlink(partial.c_str());
  fail<Error>("can't write {}: {}", in_quotes(path.string()), system_reason(error));
}

bool is_partial_file(const std::filesystem::path& path) {
  const std::string name = path.filename();
  constexpr std::size_t digits = 16;
  return name.starts_with('.') && name.find_first_not_of("0123456789abcdef", 1) == 1 + digits &&
         name.substr(1 + digits) == ".partial";
}

}  // namespace baton
