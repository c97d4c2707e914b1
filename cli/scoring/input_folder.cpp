#include "input_folder.hpp"

#include <strings.h>

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "files/folders.hpp"
#include "files/input_files.hpp"
#include "files/port_files.hpp"
#include "manifest.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

bool is_array_file(const fs::path& path) {
  return strcasecmp(path.extension().c_str(), ".npy") == 0 && !is_folder(path);
}

bool is_archive(const fs::path& path) { return strcasecmp(path.extension().c_str(), ".npz") == 0 && !is_folder(path); }

/// Among them are the "._" files that macOS leaves beside each real one.
bool is_hidden(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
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

InputFolder::InputFolder(const Graph& model, const fs::path& path)
    : ports_(model.inputs()), file_names_(file_names_for(ports_)) {
  if (!fs::is_directory(path)) fail("--inputs {} is no folder", in_quotes(path.string()));
  path_ = fs::canonical(path);
  if (std::ranges::count(ports_, false, &Port::is_optional) == 1)
    only_input_ = std::ranges::find(ports_, false, &Port::is_optional)->name;
}

InputFolder::Listing InputFolder::list(const fs::path& results) const {
  const fs::path real_results = fs::weakly_canonical(fs::absolute(results));
  if (std::error_code not_made_yet; fs::equivalent(path_, real_results, not_made_yet))
    fail("--inputs and --output-dir must be different folders");
  Listing listing;
  for (const fs::directory_entry& entry : fs::directory_iterator{path_}) {
    const fs::path& path = entry.path();
    const std::string name = path.filename();
    if (is_hidden(path)) continue;
    if (is_folder(path) && leads_to(path, real_results)) {
      if (!holds_array_file(path)) continue;  // Nobody would take it for an input, so it needs no note.
      if (!Manifest::is_in(real_results))
        fail("--output-dir is in {}, which is one of the inputs. Choose another", in_quotes(path.string()));
      listing.others.push_back(name);
    } else if (is_item(path)) {
      listing.items.push_back({.name = name, .stem = is_array_file(path) ? path.stem().string() : name});
      std::set<fs::path> strays = entries_of(path);
      for (const auto& [input, file] : files_of(name)) strays.erase(file);
      for (const fs::path& stray : strays) {
        if (!is_hidden(stray)) listing.others.push_back(name / stray.filename());
      }
    } else {
      listing.others.push_back(name);
    }
  }
  if (listing.items.empty()) {
    for (std::string& name : std::exchange(listing.others, {})) {
      if (is_archive(path_ / name)) {
        listing.items.push_back({.name = name, .stem = fs::path{name}.stem().string()});
      } else {
        listing.others.push_back(std::move(name));
      }
    }
  }
  if (listing.items.empty()) {
    std::vector<std::string> files;
    files.reserve(ports_.size());
    for (const Port& port : ports_) files.push_back(escaped(file_names_.at(port.name)));
    fail("{} has {}no .npz file, and no subfolder with {}", in_quotes(path_.string()),
         only_input_ ? "no .npy file, " : "", joined(files));
  }
  std::ranges::sort(listing.items, {}, &Item::name);
  std::ranges::sort(listing.others);
  return listing;
}

/// For a model with several inputs, even an empty subfolder is an item, so that it fails visibly. Another job's result
/// folder is never one.
bool InputFolder::is_item(const fs::path& entry) const {
  if (!is_folder(entry)) return only_input_ && is_array_file(entry);
  return holds_array_file(entry) || (!only_input_ && !Manifest::is_in(entry));
}

Tensors InputFolder::read(const Item& item) const {
  if (is_archive(path_ / item.name)) return read_inputs(path_ / item.name, ports_).tensors;
  Tensors tensors;
  for (const auto& [input, file] : files_of(item.name))
    tensors.merge(read_input(file, *std::ranges::find(ports_, input, &Port::name)).tensors);
  return tensors;
}

std::map<std::string, fs::path> InputFolder::files_of(const std::string& name) const {
  if (is_archive(path_ / name)) return {{"", path_ / name}};
  if (only_input_ && is_array_file(path_ / name)) return {{*only_input_, path_ / name}};
  std::map<fs::path, fs::path> by_stem;
  for (const fs::path& entry : entries_of(path_ / name)) {
    if (is_array_file(entry)) by_stem[entry.stem()] = entry;  // The entries are sorted, so ".npy" wins over ".NPY".
  }
  std::map<std::string, fs::path> files;
  for (const Port& port : ports_) {
    const fs::path file = path_ / name / file_names_.at(port.name);
    if (const auto listed = by_stem.find(file.stem()); listed != by_stem.end()) {
      files.emplace(port.name, listed->second);
    } else if (!port.is_optional || is_there(file)) {
      files.emplace(port.name, file);
    }
  }
  return files;
}

}  // namespace baton::cli
