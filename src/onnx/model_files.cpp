#include "onnx/model_files.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// A Hugging Face cache keeps a model's files as symlinks under CACHE/models--OWNER--NAME/snapshots. They point into a
/// `blobs` folder, which belongs to one repository or to the whole cache.
bool is_blob_of_same_cache(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path repository = folder.parent_path();
    if (folder.filename() != "snapshots" || repository.filename().string().find("--") == std::string::npos) continue;
    const fs::path cache = repository.parent_path();
    if (!is_inside(file, cache)) continue;
    const fs::path first = *file.lexically_relative(cache).begin();
    if (is_inside(file, cache / "blobs") || is_inside(file, cache / first / "blobs")) return true;
  }
  return false;
}

}  // namespace

int64_t SavedFile::size() const {
  int64_t end = 0;
  for (const auto& [offset, part] : parts) end = std::max(end, offset + part.size());
  return end;
}

void SavedFile::read(std::span<std::byte> bytes) const {
  std::ranges::fill(bytes, std::byte{0});
  for (const auto& [offset, part] : parts) part.read(0, bytes.subspan(offset, part.size()));
}

ModelFiles::ModelFiles(const fs::path& model) : model_(model) {
  std::error_code gone;
  folder_ = fs::canonical(model.has_parent_path() ? model.parent_path() : ".", gone);
  if (gone) fail("can't read the folder of {}: {}", in_quotes(model.string()), gone.message());
  // A path such as /proc/self/fd/3 may lead to a file that has no name.
  const fs::path target = fs::canonical(model, gone);
  target_folder_ = gone ? folder_ : target.parent_path();
  count_stored(model_);
}

void ModelFiles::count_stored(const InputFile& file) {
  budget_.grant_for_stored(file.size());
  stored_bytes_ += file.size();
}

fs::path ModelFiles::resolve(std::string_view location) const {
  const fs::path relative{location};
  if (relative.empty() || relative.is_absolute() || location.find('\0') != std::string_view::npos ||
      std::ranges::count(relative, fs::path{".."}) > 0) {
    fail("its file {} may lie outside the model's folder: it must be a relative path without \"..\"",
         in_quotes(location));
  }
  std::error_code error;
  fs::path real = fs::canonical(folder_ / relative, error);
  if (error) real = fs::canonical(target_folder_ / relative, error);
  if (error)
    fail("can't read {}: {}. Keep that file beside the model", in_quotes((folder_ / relative).string()),
         error.message());
  if (!is_inside(real, folder_) && !is_inside(real, target_folder_) && !is_blob_of_same_cache(real, folder_))
    fail("its file {} is a link that leads outside the model's folder. Copy the file there", in_quotes(location));
  return real;
}

const InputFile& ModelFiles::weights(std::string_view location) {
  auto known = resolved_.find(location);
  if (known == resolved_.end()) known = resolved_.emplace(location, resolve(location)).first;
  const fs::path& path = known->second;
  if (!open_weights_ || open_weights_->path() != path) open_weights_.emplace(path);
  if (counted_.insert(path).second) count_stored(*open_weights_);
  return *open_weights_;
}

std::vector<std::string> ModelFiles::weight_paths() const {
  std::vector<std::string> paths;
  paths.reserve(resolved_.size());
  for (const auto& [location, path] : resolved_) paths.push_back(path);
  return paths;
}

PrivateCopy ModelFiles::save(const InputFile& file, const fs::path& name, int64_t offset, int64_t size) {
  const std::string normal = name.lexically_normal();
  SavedFile& saved = saved_.try_emplace(normal, SavedFile{normal}).first->second;
  return saved.parts.emplace_back(offset, copier_.copy(file, offset, size)).second;
}

PrivateCopy ModelFiles::save_model() { return save(model_, model_.path().filename(), 0, model_.size()); }

PrivateCopy ModelFiles::save_weights(std::string_view location, int64_t offset, int64_t size) {
  return save(weights(location), location, offset, size);
}

std::vector<SavedFile> ModelFiles::saved() const {
  std::vector<SavedFile> files;
  for (const auto& [name, file] : saved_)
    files.insert(name == model_.path().filename() ? files.begin() : files.end(), file);
  return files;
}

}  // namespace baton::onnx
