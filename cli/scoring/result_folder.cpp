#include "result_folder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "commands/common.hpp"
#include "core/files.hpp"
#include "files/folders.hpp"
#include "files/npy.hpp"
#include "files/port_files.hpp"
#include "manifest.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view lock_name = ".baton-lock";
constexpr std::string_view marker_name = ".baton-stale";

std::vector<std::string> distinct_stems(const std::vector<Item>& items) {
  std::map<std::string_view, std::string_view> owners;
  std::vector<std::string> stems;
  for (const Item& item : items) {
    if (const auto [owner, is_new] = owners.emplace(item.stem, item.name); !is_new)
      fail("{} and {} would have one folder of results. Rename one", in_quotes(owner->second), in_quotes(item.name));
    stems.push_back(item.stem);
  }
  return stems;
}

}  // namespace

ResultFolder::ResultFolder(const Graph& model, fs::path path)
    : path_(std::move(path)), file_names_(file_names_for(model.outputs())) {}

std::vector<Item> ResultFolder::claim(const std::string& model_digest, const InputFolder& inputs,
                                      const std::vector<std::string>& names) {
  lock();
  std::vector<Item> items;
  items.reserve(names.size());
  for (const std::string& name : names) items.push_back(inputs.as_it_is_now(name));
  Manifest manifest{path_, model_digest, inputs.path()};
  manifest.expect_room_for(distinct_stems(items));
  std::vector<Item> missing;
  for (Item& item : items) {
    const fs::path folder = path_ / item.stem;
    const bool has_changed = manifest.assign(item.stem, item.identity);
    if (has_changed && is_folder(folder)) write_file(folder / marker_name, {});
    if (!is_whole(folder) || is_there(folder / marker_name)) missing.push_back(std::move(item));
  }
  manifest.save();  // After the markers, so that a kill leaves no stale result vouched for.
  return missing;
}

void ResultFolder::write(const Item& item, const Tensors& outputs, bool are_stale) const {
  const fs::path folder = path_ / item.stem;
  std::error_code error;
  if (!fs::create_directory(folder, error)) {
    if (error) fail<Error>("can't make the folder {}: {}", in_quotes(folder.string()), error.message());
    for (const fs::path& entry : entries_of(folder)) {
      if (is_partial_file(entry)) fs::remove(entry);  // A run that was killed left it.
    }
  }
  if (are_stale) write_file(folder / marker_name, {});
  write_outputs(outputs, file_names_, folder);
  if (!are_stale) fs::remove(folder / marker_name);
}

/// Where the file system has no locks, the job goes on without.
void ResultFolder::lock() {
  make_folder(path_);
  const fs::path file = path_ / lock_name;
  lock_.reset(std::fopen(file.c_str(), "a"));
  if (!lock_) fail<Error>("can't write {}: {}", in_quotes(file.string()), std::generic_category().message(errno));
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  print_to_stderr("baton: waiting for another job that writes to {}\n", in_quotes(path_.string()));
  while (flock(fileno(lock_.get()), LOCK_EX) != 0 && errno == EINTR) continue;
}

/// A crash of the machine, or a copy that was broken off, may have cut a file short.
bool ResultFolder::is_whole(const fs::path& folder) const {
  return is_folder(folder) &&
         std::ranges::all_of(file_names_, [&](const auto& output) { return is_whole_npy(folder / output.second); });
}

}  // namespace baton::cli
