#include "onnx/private_copy.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#if defined(__linux__)
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "core/environment.hpp"
#include "core/store.hpp"
#include "core/text.hpp"

namespace baton::onnx {
namespace {

/// A smaller copy stays in memory, where it needs no file descriptor.
constexpr int64_t smallest_on_disk = 64 << 10;
/// Reflinks share whole blocks, so a copy starts and ends on a multiple of this in both files.
constexpr int64_t block_bytes = 4 << 10;
constexpr int64_t transfer_bytes = 1 << 20;
/// A copy goes to a disk only if that leaves this much of it free.
constexpr int64_t reserved_disk_bytes = 256 << 20;

/// Opens a temporary file without a name. Returns -1 if the folder can't hold one, or is on a RAM file system.
int open_unnamed(const std::filesystem::path& folder) {
#if defined(__linux__)
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0 || system.f_type == TMPFS_MAGIC) return -1;
  return open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
#else
  std::string name = folder / "baton-XXXXXX";
  const int descriptor = folder.empty() ? -1 : mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
  return descriptor;
#endif
}

}  // namespace

class UnnamedFile {
 public:
  explicit UnnamedFile(const std::filesystem::path& folder) : descriptor_(open_unnamed(folder)) {}
  UnnamedFile(const UnnamedFile&) = delete;
  UnnamedFile& operator=(const UnnamedFile&) = delete;
  ~UnnamedFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  /// Appends a range of `source`, and returns its position here, or nothing if this file can't take it.
  std::optional<int64_t> append(const InputFile& source, int64_t offset, int64_t size) {
    const int64_t first = offset / block_bytes * block_bytes;
    const int64_t count = std::min(ceil_div(offset + size, block_bytes) * block_bytes, source.size()) - first;
    if (!has_room_for(count) || !transfer(source, first, count)) return std::nullopt;
    const int64_t position = end_ + (offset - first);
    end_ += ceil_div(count, block_bytes) * block_bytes;
    return position;
  }

  std::optional<int64_t> append(std::string_view bytes) {
    if (!has_room_for(std::ssize(bytes))) return std::nullopt;
    for (int64_t done = 0; done < std::ssize(bytes); done += transfer_bytes) {
      const std::string_view part = bytes.substr(done, transfer_bytes);
      if (pwrite(descriptor_, part.data(), part.size(), end_ + done) != std::ssize(part)) return std::nullopt;
    }
    return std::exchange(end_, end_ + round_up(std::ssize(bytes), block_bytes));
  }

 private:
  bool has_room_for(int64_t count) const {
    struct statvfs disk{};
    rlimit limit{};
    // Writing past `ulimit -f` raises a signal that ends the process.
    return fstatvfs(descriptor_, &disk) == 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
           static_cast<rlim_t>(end_ + count) <= limit.rlim_cur &&
           static_cast<int64_t>(disk.f_bavail * disk.f_frsize) >= count + reserved_disk_bytes;
  }

  bool transfer(const InputFile& source, int64_t first, int64_t count) const {
    int64_t done = 0;
#if defined(__linux__)
    // This fails between different file systems, and the loop below then does the work.
    for (ssize_t copied = 1; copied > 0 && done < count; done += std::max<ssize_t>(copied, 0)) {
      loff_t from = first + done;
      loff_t to = end_ + done;
      copied = copy_file_range(source.descriptor(), &from, descriptor_, &to, count - done, 0);
    }
#endif
    std::vector<std::byte> buffer;
    for (; done < count; done += std::ssize(buffer)) {
      buffer.resize(std::min(transfer_bytes, count - done));
      source.read(first + done, buffer);
      if (pwrite(descriptor_, buffer.data(), buffer.size(), end_ + done) != std::ssize(buffer)) return false;
    }
    source.require_unchanged();
    return true;
  }

  int descriptor_;
  int64_t end_ = 0;
};

PrivateCopy PrivateCopy::in_memory(std::string bytes) {
  PrivateCopy copy;
  copy.size_ = std::ssize(bytes);
  copy.in_memory_ = std::make_shared<const std::string>(std::move(bytes));
  return copy;
}

void PrivateCopy::read(int64_t offset, std::span<std::byte> bytes) const {
  if (in_memory_) {
    std::ranges::copy(std::as_bytes(std::span{*in_memory_}).subspan(offset, bytes.size()), bytes.begin());
    return;
  }
  for (int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count = pread(file_->descriptor(), &bytes[done], std::min(std::ssize(bytes) - done, transfer_bytes),
                                position_ + offset + done);
    if (const int error = count == 0 ? EIO : errno; count <= 0 && error != EINTR)
      fail<Error>("can't read the private copy of a model: {}", std::generic_category().message(error));
    done += std::max<ssize_t>(count, 0);
  }
}

std::shared_ptr<const char> PrivateCopy::map() const {
  if (in_memory_) return {in_memory_, in_memory_->data()};
  const auto length = static_cast<std::size_t>(position_ + size_);
  void* const start = mmap(nullptr, length, PROT_READ, MAP_SHARED, file_->descriptor(), 0);
  if (start == MAP_FAILED) throw std::bad_alloc{};
  return {static_cast<const char*>(start) + position_, [=](const char* /*first*/) { munmap(start, length); }};
}

std::optional<PrivateCopy> PrivateCopier::copy_to_disk(
    int64_t size, const std::function<std::optional<int64_t>(UnnamedFile&)>& append) {
  if (size < smallest_on_disk) return std::nullopt;
  PrivateCopy copy;
  copy.size_ = size;
  const auto append_to = [&](const std::shared_ptr<UnnamedFile>& file) {
    const std::optional<int64_t> position = file ? append(*file) : std::nullopt;
    if (!position) return false;
    file_ = file;
    copy.file_ = file;
    copy.position_ = *position;
    return true;
  };
  if (append_to(file_)) return copy;
  const std::array<std::filesystem::path, 3> folders{Store::from_environment().directory(),
                                                     environment("TMPDIR").value_or("/tmp"), "/var/tmp"};
  for (const std::filesystem::path& folder : folders) {
    if (append_to(std::make_shared<UnnamedFile>(folder))) return copy;
  }
  return std::nullopt;
}

PrivateCopy PrivateCopier::copy(const InputFile& source, int64_t offset, int64_t size) {
  if (auto copy = copy_to_disk(size, [&](UnnamedFile& file) { return file.append(source, offset, size); }))
    return *std::move(copy);
  std::string bytes(size, '\0');
  source.read(offset, std::as_writable_bytes(std::span{bytes}));
  return PrivateCopy::in_memory(std::move(bytes));
}

PrivateCopy PrivateCopier::copy(std::string_view bytes) {
  if (auto copy = copy_to_disk(std::ssize(bytes), [&](UnnamedFile& file) { return file.append(bytes); }))
    return *std::move(copy);
  return PrivateCopy::in_memory(std::string{bytes});
}

}  // namespace baton::onnx
