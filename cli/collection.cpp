#include "collection.hpp"

#include <strings.h>
#include <sys/stat.h>

#include <algorithm>
#include <limits>
#include <set>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "ledger.hpp"
#include "npy.hpp"
#include "port_files.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view note_name = ".baton-model";

/// What can't be looked at is no folder. It fails when it is read.
bool is_folder(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_directory(path, unreadable);
}

bool is_array_file(const fs::path& path) {
  return strcasecmp(path.extension().c_str(), ".npy") == 0 && !is_folder(path);
}

/// Among them are the "._" files that macOS leaves beside each real one.
bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

/// None if the folder can't be listed.
std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code unreadable;
  return {fs::directory_iterator{folder, unreadable}, fs::directory_iterator{}};
}

/// Whether `folder` is `inner`, or lies above it.
bool leads_to(const fs::path& folder, const fs::path& inner) {
  std::error_code not_made_yet;
  return fs::equivalent(folder, inner, not_made_yet) ||
         (inner.has_relative_path() && leads_to(folder, inner.parent_path()));
}

bool holds_array_file(const fs::path& folder) {
  std::error_code unreadable;
  return std::ranges::any_of(fs::directory_iterator{folder, unreadable}, is_array_file) || unreadable;
}

}  // namespace

Collection::Collection(const Graph& model, fs::path inputs, fs::path results)
    : inputs_(std::move(inputs)),
      results_(std::move(results)),
      ports_(model.inputs()),
      input_files_(file_names_for(ports_)),
      output_files_(file_names_for(model.outputs())) {
  if (std::ranges::count(ports_, false, &Port::is_optional) == 1)
    only_input_ = std::ranges::find(ports_, false, &Port::is_optional)->name;
  if (!fs::is_directory(inputs_)) fail("--inputs {} is no folder", in_quotes(inputs_.string()));
}

void Collection::claim(const std::string& model_identity, const std::vector<std::string>& items) const {
  make_folder(results_);
  if (fs::equivalent(inputs_, results_)) fail("--inputs and --output-dir must be different folders");
  const auto refuse = [&](std::string_view whose) {
    fail("{} holds {}. Remove them, or choose another --output-dir", in_quotes(results_.string()), whose);
  };
  const fs::path note = results_ / note_name;
  const std::string own = model_identity + fs::canonical(inputs_).string() + '\n';
  if (!fs::exists(note)) {
    if (std::ranges::any_of(items, [&](const std::string& item) { return is_folder(results_of(item)); }))
      refuse(formatted("folders with the names of inputs, but no {} to say whose results they are", note_name));
  } else if (std::ranges::any_of(fs::directory_iterator{results_}, is_folder)) {
    const InputFile file{note};
    const std::string noted = file.read(0, file.size());
    if (!noted.starts_with(model_identity)) refuse("the results of another model or precision");
    if (noted != own)
      refuse("the results of the inputs in " +
             in_quotes(noted.substr(model_identity.size(), noted.size() - model_identity.size() - 1)));
  }
  write_file(note, std::array<std::string_view, 1>{own});
}

Collection::Listing Collection::list() const {
  Listing listing;
  std::vector<std::string>& names = listing.items;
  const fs::path results = fs::weakly_canonical(fs::absolute(results_));
  for (const fs::directory_entry& entry : fs::directory_iterator{inputs_}) {
    const fs::path& path = entry.path();
    if (is_hidden(path)) continue;
    if (!is_folder(path)) {
      (only_input_ && is_array_file(path) ? names : listing.others).push_back(path.filename());
      continue;
    }
    if (!leads_to(path, results)) {
      (!only_input_ || holds_array_file(path) ? names : listing.others).push_back(path.filename());
    } else if (holds_array_file(path) && !fs::exists(results / note_name)) {
      fail("--output-dir is in {}, which is one of the inputs. Choose another", in_quotes(path.string()));
    }
  }
  if (names.empty()) {
    std::vector<std::string> files;
    files.reserve(ports_.size());
    for (const Port& port : ports_) files.push_back(escaped(input_files_.at(port.name)));
    fail("{} has {}no subfolder with {}", in_quotes(inputs_.string()), only_input_ ? "no .npy file, and " : "",
         joined(files));
  }
  std::ranges::sort(names);
  std::map<fs::path, std::string_view> owners;
  for (const std::string& name : names) {
    if (const auto [owner, is_new] = owners.emplace(results_of(name), name); !is_new)
      fail("{} and {} would have one folder of results. Rename one", in_quotes(owner->second), in_quotes(name));
    std::set<fs::path> strays = entries_of(inputs_ / name);
    for (const auto& [port, file] : files_of(name)) strays.erase(file);
    for (const fs::path& stray : strays) {
      if (!is_hidden(stray)) listing.others.push_back(name / stray.filename());
    }
  }
  std::ranges::sort(listing.others);
  return listing;
}

std::map<std::string, fs::path> Collection::files_of(const std::string& item) const {
  if (is_array_file(inputs_ / item)) return {{only_input_.value(), inputs_ / item}};
  std::map<fs::path, fs::path> by_stem;
  for (const fs::path& entry : entries_of(inputs_ / item)) {
    if (is_array_file(entry)) by_stem[entry.stem()] = entry;  // In order, so ".npy" has the last word.
  }
  std::map<std::string, fs::path> files;
  for (const Port& port : ports_) {
    const fs::path file = inputs_ / item / input_files_.at(port.name);
    if (const auto listed = by_stem.find(file.stem()); listed != by_stem.end()) {
      files.emplace(port.name, listed->second);
    } else if (std::error_code unreadable; !port.is_optional || fs::exists(fs::symlink_status(file, unreadable))) {
      files.emplace(port.name, file);
    }
  }
  return files;
}

fs::path Collection::results_of(const std::string& item) const {
  return results_ / (is_array_file(inputs_ / item) ? fs::path{item}.stem() : fs::path{item});
}

Collection::State Collection::state_of(const std::string& item) const {
  constexpr FileTime never{std::numeric_limits<int64_t>::max(), 0};
  State state{.identity = item, .oldest_result = never};
  struct stat status{};
  for (const auto& [name, file] : files_of(item)) {
    if (stat(file.c_str(), &status) != 0) continue;
    const auto [seconds, nanoseconds] = time_of_change(status);
    state.identity += formatted("/{} {} {} {} {}", name, status.st_ino, status.st_size, seconds, nanoseconds);
  }
  state.identity = digest(state.identity);
  for (const auto& [name, file] : output_files_) {
    // A machine that crashed may have left a file empty.
    const bool is_there = stat((results_of(item) / file).c_str(), &status) == 0 && status.st_size > 0;
    const FileTime written = is_there ? time_of_write(status) : FileTime{};
    state.oldest_result = std::min(state.oldest_result, written);
    state.newest_result = std::max(state.newest_result, written);
  }
  return state;
}

std::vector<std::string> Collection::missing(std::vector<std::string> items) const {
  Ledger ledger{results_};
  std::erase_if(items, [&](const std::string& item) {
    const fs::path folder = results_of(item);
    if (ledger.disowns(folder.filename()) && is_folder(folder))
      fail("{} is no folder of this job's results. Move it, or rename the input {}", in_quotes(folder.string()),
           in_quotes(item));
    const State state = state_of(item);
    return state.oldest_result > ledger.assign(folder.filename(), state.identity, state.newest_result);
  });
  ledger.save();
  return items;
}

Tensors Collection::read(const std::string& item) const {
  Tensors tensors;
  for (const auto& [name, file] : files_of(item)) tensors.emplace(name, read_input(file, ports_, name));
  return tensors;
}

void Collection::write(const std::string& item, const Tensors& outputs) const {
  const fs::path folder = results_of(item);
  std::error_code error;
  if (!fs::create_directory(folder, error)) {
    if (error) fail<Error>("can't make the folder {}: {}", in_quotes(folder.string()), error.message());
    // A run that was killed may have left these.
    for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
      if (entry.path().extension() == ".partial") fs::remove(entry.path());
    }
  }
  write_outputs(outputs, output_files_, folder);
}

}  // namespace baton::cli
