// Opens and copies a model's files, and keeps the memory budget for loading them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "core/files.hpp"
#include "core/limits.hpp"
#include "onnx/private_copy.hpp"

namespace baton::onnx {

/// A snapshot, taken at load, of the byte ranges that a model uses in one of its files.
struct SavedFile {
  std::string name;                                    ///< Relative to the model's folder.
  std::vector<std::pair<int64_t, PrivateCopy>> parts;  ///< Each with its offset in the file.

  int64_t size() const;
  /// Fills `size()` bytes, with zeros between the parts.
  void read(std::span<std::byte> bytes) const;
};

/// A serialised model in the caller's memory.
struct ModelBytes {
  std::string_view bytes;
  std::filesystem::path weights_folder;  ///< Where its external data lies. Empty if the caller named none.
};

using ModelSource = std::variant<std::filesystem::path, ModelBytes>;

/// The file's name, or "model.onnx" for bytes.
std::string file_name_of(const ModelSource& source);
/// How an error names it.
std::string label_of(const ModelSource& source);

/// Its functions report every failure as InvalidArgument.
class ModelFiles {
 public:
  /// `source` must outlive this.
  explicit ModelFiles(const ModelSource& source);

  int64_t model_size() const { return model_ ? model_->size() : std::ssize(std::get<ModelBytes>(source_).bytes); }
  /// The first bytes of the model, which are enough to tell what kind of file it is.
  std::string model_head() const;
  /// Opens the file that a tensor names, and closes the previous one. After symlinks are resolved, the file must be in
  /// the model's folder, in the folder of the model's own symlink target, or in the same Hugging Face cache.
  const InputFile& weights(std::string_view location);
  /// The real paths of the files that `weights` has opened, sorted by the names that the model gives them.
  std::vector<std::string> weight_paths() const;

  PrivateCopy save_model();
  PrivateCopy save_weights(std::string_view location, int64_t offset, int64_t size);
  /// The model's own file comes first.
  std::vector<SavedFile> saved() const;

  int64_t stored_bytes() const { return stored_bytes_; }
  /// Charges an allocation to the budget. Call it before allocating.
  void take(int64_t bytes) { budget_.take(bytes); }

 private:
  std::filesystem::path resolve(std::string_view location) const;
  void count_stored(int64_t bytes);
  PrivateCopy save(const std::filesystem::path& name, int64_t offset, PrivateCopy copy);

  const ModelSource& source_;
  std::optional<InputFile> model_;       ///< Nothing for bytes in memory.
  std::filesystem::path folder_;         ///< Empty for bytes that came without one.
  std::filesystem::path target_folder_;  ///< Differs from `folder_` if the model is a link.
  std::map<std::string, std::filesystem::path, std::less<>> resolved_;
  std::set<std::filesystem::path> counted_;
  std::optional<InputFile> open_weights_;
  PrivateCopier copier_;
  std::map<std::string, SavedFile> saved_;
  int64_t stored_bytes_ = 0;
  limits::MemoryBudget budget_{"loading this model", limits::loading_bytes};
};

}  // namespace baton::onnx
