// Private copies of a model's files, so that a loaded model never changes or fails when its files do.
//
// A weight is held in memory once, in the packed form that its route reads. Packing it for another route, or pickling
// the model, needs the original bytes again. Those are copied at load into a temporary file that has no name: nobody
// else can open it, and the system frees it when the process ends in any way. A file system with reflinks shares the
// blocks. Where no disk can take the copy, it is kept in memory.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/files.hpp"

namespace baton::onnx {

class UnnamedFile;

/// Immutable bytes. Any thread may read them, and so may a forked child.
class PrivateCopy {
 public:
  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> bytes) const;
  /// All `size()` bytes, which stay addressable for as long as the pointer is held.
  std::shared_ptr<const char> map() const;

 private:
  friend class PrivateCopier;
  static PrivateCopy in_memory(std::string bytes);

  int64_t size_ = 0;
  std::shared_ptr<const std::string> in_memory_;
  std::shared_ptr<const UnnamedFile> file_;
  int64_t position_ = 0;  ///< Of the first byte in `file_`.
};

/// Makes the copies of one model. They share a file, so a model holds one descriptor however many files it has.
class PrivateCopier {
 public:
  /// Throws InvalidArgument if `source` was written to since it was opened.
  PrivateCopy copy(const InputFile& source, int64_t offset, int64_t size);
  PrivateCopy copy(std::string_view bytes);

 private:
  /// `append` adds the `size` bytes to a file, and gives their position there. Nothing if no file takes them.
  std::optional<PrivateCopy> copy_to_disk(int64_t size,
                                          const std::function<std::optional<int64_t>(UnnamedFile&)>& append);

  std::shared_ptr<UnnamedFile> file_;
};

}  // namespace baton::onnx
