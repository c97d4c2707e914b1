#include "onnx/model_files.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace baton::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// In a Hugging Face cache a model lies under CACHE/models--OWNER--NAME/snapshots, as links into the `blobs` of a
/// repository or of the whole cache.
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

ModelFiles::ModelFiles(const fs::path& model) : model_(std::make_shared<InputFile>(model)) {
  std::error_code gone;
  folder_ = fs::canonical(model.has_parent_path() ? model.parent_path() : ".", gone);
  if (gone) fail("can't read the folder of {}: {}", in_quotes(model.string()), gone.message());
  count_stored(*model_);
}

void ModelFiles::count_stored(const InputFile& file) {
  allowance_.grant_for_stored(file.size());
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
  if (error) {
    fail(
        "can't read {}: {}. {}", in_quotes((folder_ / relative).string()), error.message(),
        fs::is_symlink(model_->path()) ? "The model is a link, so name its target" : "Keep that file beside the model");
  }
  if (!is_inside(real, folder_) && !is_blob_of_same_cache(real, folder_))
    fail("its file {} is a link that leads outside the model's folder. Copy the file there", in_quotes(location));
  return real;
}

ModelFiles::File ModelFiles::weights(std::string_view location) {
  auto known = resolved_.find(location);
  if (known == resolved_.end()) known = resolved_.emplace(location, resolve(location)).first;
  const auto [entry, is_new] = open_.try_emplace(known->second);
  last_ = entry->second.lock();
  if (!last_) entry->second = last_ = std::make_shared<InputFile>(known->second);
  if (is_new) count_stored(*last_);
  return last_;
}

std::vector<std::string> ModelFiles::weight_locations() const {
  std::vector<std::string> locations;
  locations.reserve(resolved_.size());
  for (const auto& [location, path] : resolved_) locations.push_back(location);
  return locations;
}

}  // namespace baton::onnx
