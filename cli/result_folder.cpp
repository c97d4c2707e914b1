#include "result_folder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "common.hpp"
#include "core/files.hpp"
#include "ledger.hpp"
#include "npy.hpp"
#include "port_files.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view lock_name = ".baton-lock";
constexpr std::string_view marker_name = ".baton-stale";

}  // namespace

ResultFolder::ResultFolder(const Graph& model, const InputFolder& inputs, fs::path path)
    : inputs_(inputs), path_(std::move(path)), file_names_(file_names_for(model.outputs())) {}

std::vector<Item> ResultFolder::claim(const std::string& model_digest, const std::vector<std::string>& names) {
  std::map<std::string, std::string_view> owners;
  for (const std::string& name : names) {
    if (const auto [owner, is_new] = owners.emplace(inputs_.stem_of(name), name); !is_new)
      fail("{} and {} would have one folder of results. Rename one", in_quotes(owner->second), in_quotes(name));
  }
  lock();
  Ledger ledger{path_, model_digest, inputs_.path()};
  for (const auto& [stem, name] : owners) {
    if (is_folder(path_ / stem)) ledger.expect_to_own(stem);
  }
  std::vector<Item> missing;
  for (const std::string& name : names) {
    Item item = inputs_.as_it_is_now(name);
    const std::string stem = inputs_.stem_of(name);
    const bool has_changed = ledger.assign(stem, item.identity);
    if (has_changed && is_folder(path_ / stem)) write_file(path_ / stem / marker_name, {});
    if (!is_whole(path_ / stem) || fs::exists(path_ / stem / marker_name)) missing.push_back(std::move(item));
  }
  ledger.save();  // After the markers, so that a kill leaves no stale result vouched for.
  return missing;
}

void ResultFolder::write(const std::string& name, const Tensors& outputs, bool are_stale) const {
  const fs::path folder = path_ / inputs_.stem_of(name);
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
  write_to(lock_.get(), in_quotes(file.string()), "");
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  print_aside("baton: waiting for another job that writes to {}\n", in_quotes(path_.string()));
  while (flock(fileno(lock_.get()), LOCK_EX) != 0 && errno == EINTR) continue;
}

/// A crash of the machine, or a copy that was broken off, may have cut a file short.
bool ResultFolder::is_whole(const fs::path& folder) const {
  return is_folder(folder) &&
         std::ranges::all_of(file_names_, [&](const auto& output) { return is_whole_npy(folder / output.second); });
}

}  // namespace baton::cli
