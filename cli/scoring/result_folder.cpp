#include "result_folder.hpp"

#include <sys/file.h>

#include <cerrno>

#include "commands/common.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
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

ResultFolder::ResultFolder(const Graph& model, std::string model_digest, const InputFolder& inputs, fs::path path,
                           int rank)
    : model_digest_(std::move(model_digest)),
      inputs_(inputs),
      path_(std::move(path)),
      rank_(rank),
      file_names_(file_names_for(model.outputs())) {}

void ResultFolder::protect(const std::vector<std::string>& sources, const std::vector<Item>& items) const {
  for (const Item& item : items) {
    if (is_folder(path_ / item.stem)) refuse_to_overwrite(sources, file_names_, path_ / item.stem);
  }
}

void ResultFolder::claim(std::vector<Item>& items) {
  lock();
  Manifest manifest{path_, model_digest_, inputs_.path()};
  manifest.claim(distinct_stems(items));
  for (Item& item : items) {
    std::string& entry = manifest.receipt(item.stem);
    if (manifest.version() == 1) entry = was_done_in_version_1(item, entry) ? receipt_on_disk(item) : "";
    item.receipt = entry;
  }
  manifest.save();
}

bool ResultFolder::verify(const Item& item) const {
  const fs::path marker = path_ / item.stem / marker_name;
  const bool is_done = !item.receipt.empty() && item.receipt == receipt_on_disk(item);
  if (is_done) {
    fs::remove(marker);
  } else if (is_folder(marker.parent_path())) {
    write_file(marker, {});
  }
  return is_done;
}

void ResultFolder::write(const Item& item, const Tensors& inputs, const Tensors& outputs) const {
  const fs::path folder = path_ / item.stem;
  std::error_code error;
  if (!fs::create_directory(folder, error)) {
    if (error) fail<Error>("can't make the folder {}: {}", in_quotes(folder.string()), error.message());
    for (const fs::path& entry : entries_of(folder)) {
      if (is_partial_file(entry)) fs::remove(entry);  // A run that was killed left it.
    }
  }
  // The receipt goes first, so that a kill never loses a finished result. It matches only once all files are written.
  Manifest::append_to_journal(path_, rank_, item.stem, receipt_of(inputs, outputs));
  write_outputs(outputs, file_names_, folder);
  fs::remove(folder / marker_name);
}

std::string ResultFolder::receipt_of(const Tensors& inputs, const Tensors& outputs) const {
  std::string parts = model_digest_;
  for (const auto& [name, tensor] : inputs) parts += "i" + digest(name) + npy_digest(tensor);
  for (const auto& [name, tensor] : outputs) parts += "o" + digest(name) + npy_digest(tensor);
  return digest(parts);
}

std::string ResultFolder::receipt_on_disk(const Item& item) const {
  try {
    Tensors outputs;
    for (const auto& [name, file] : file_names_) outputs.emplace(name, read_npy(path_ / item.stem / file));
    return receipt_of(inputs_.read(item), outputs);
  } catch (const InvalidArgument&) {
    return "";
  }
}

/// Version 1 kept no digests of contents, so its own test is trusted this once.
bool ResultFolder::was_done_in_version_1(const Item& item, const std::string& entry) const {
  std::string identity;
  for (const auto& [input, file] : inputs_.files_of(item.name)) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0) continue;
    const auto [seconds, nanoseconds] = time_of_change(status);
    identity += formatted("{} {} {} {} {}/", input, status.st_ino, status.st_size, seconds, nanoseconds);
  }
  return entry == digest(identity) && !is_there(path_ / item.stem / marker_name);
}

/// Where the file system has no locks, the job runs without one.
void ResultFolder::lock() {
  make_folder(path_);
  const fs::path file = path_ / lock_name;
  lock_.reset(std::fopen(file.c_str(), "a"));
  if (!lock_) fail<Error>("can't write {}: {}", in_quotes(file.string()), std::generic_category().message(errno));
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  print_to_stderr("baton: waiting for another job that writes to {}\n", in_quotes(path_.string()));
  while (flock(fileno(lock_.get()), LOCK_EX) != 0 && errno == EINTR) continue;
}

}  // namespace baton::cli
