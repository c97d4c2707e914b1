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

std::string file_name_of(const ModelSource& source) {
  const auto* const path = std::get_if<fs::path>(&source);
  return path == nullptr ? "model.onnx" : path->filename().string();
}

std::string label_of(const ModelSource& source) {
  const auto* const path = std::get_if<fs::path>(&source);
  return path == nullptr ? "the model in memory" : in_quotes(path->string());
}

ModelFiles::ModelFiles(const ModelSource& source) : source_(source) {
  std::error_code gone;
  if (const auto* const model = std::get_if<fs::path>(&source)) {
    model_.emplace(*model);
    folder_ = fs::canonical(model->has_parent_path() ? model->parent_path() : ".", gone);
    if (gone) fail("can't read the folder of {}: {}", label_of(source), gone.message());
    // A path such as /proc/self/fd/3 may lead to a file that has no name.
    const fs::path target = fs::canonical(*model, gone);
    target_folder_ = gone ? folder_ : target.parent_path();
  } else if (const fs::path& folder = std::get<ModelBytes>(source).weights_folder; !folder.empty()) {
    folder_ = fs::canonical(folder, gone);
    if (gone) fail("can't read the weights' folder {}: {}", in_quotes(folder.string()), gone.message());
    target_folder_ = folder_;
  }
  count_stored(model_size());
}

std::string ModelFiles::model_head() const {
  constexpr int64_t head_bytes = 256;
  return model_ ? model_->read(0, head_bytes) : std::string{std::get<ModelBytes>(source_).bytes.substr(0, head_bytes)};
}

void ModelFiles::count_stored(int64_t bytes) {
  budget_.grant_for_stored(bytes);
  stored_bytes_ += bytes;
}

fs::path ModelFiles::resolve(std::string_view location) const {
  const fs::path relative{location};
  if (relative.empty() || relative.is_absolute() || location.find('\0') != std::string_view::npos ||
      std::ranges::count(relative, fs::path{".."}) > 0) {
    fail("its file {} may lie outside the model's folder: it must be a relative path without \"..\"",
         in_quotes(location));
  }
  if (folder_.empty())
    fail("its data is in the file {}. Load the model by its path, or give weights_folder", in_quotes(location));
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
  if (counted_.insert(path).second) count_stored(open_weights_->size());
  return *open_weights_;
}

std::vector<std::string> ModelFiles::weight_paths() const {
  std::vector<std::string> paths;
  paths.reserve(resolved_.size());
  for (const auto& [location, path] : resolved_) paths.push_back(path);
  return paths;
}

PrivateCopy ModelFiles::save(const fs::path& name, int64_t offset, PrivateCopy copy) {
  const std::string normal = name.lexically_normal();
  SavedFile& saved = saved_.try_emplace(normal, SavedFile{normal}).first->second;
  return saved.parts.emplace_back(offset, std::move(copy)).second;
}

PrivateCopy ModelFiles::save_model() {
  return save(file_name_of(source_), 0,
              model_ ? copier_.copy(*model_, 0, model_->size()) : copier_.copy(std::get<ModelBytes>(source_).bytes));
}

PrivateCopy ModelFiles::save_weights(std::string_view location, int64_t offset, int64_t size) {
  return save(location, offset, copier_.copy(weights(location), offset, size));
}

std::vector<SavedFile> ModelFiles::saved() const {
  std::vector<SavedFile> files;
  for (const auto& [name, file] : saved_)
    files.insert(name == file_name_of(source_) ? files.begin() : files.end(), file);
  return files;
}

}  // namespace baton::onnx
