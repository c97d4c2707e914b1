#include "collection.hpp"

#include <algorithm>

#include "core/files.hpp"
#include "core/text.hpp"
#include "npy.hpp"
#include "port_files.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view note_name = ".baton-model";

bool is_array_file(const fs::path& path) {
  return (path.extension() == ".npy" || path.extension() == ".NPY") && !fs::is_directory(path);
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

void Collection::claim(const std::string& model_identity) const {
  make_folder(results_);
  if (fs::equivalent(inputs_, results_)) fail("--inputs and --output-dir must be different folders");
  const fs::path note = results_ / note_name;
  const bool has_results = std::ranges::any_of(fs::directory_iterator{results_},
                                               [](const fs::directory_entry& entry) { return entry.is_directory(); });
  if (has_results && fs::exists(note) && InputFile{note}.read(0, 1024) != model_identity) {
    fail("{} holds the results of another model or precision. Remove them, or choose another --output-dir",
         in_quotes(results_.string()));
  }
  write_file(note, std::array<std::string_view, 1>{model_identity});
}

std::vector<std::string> Collection::items() const {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator{inputs_}) {
    const fs::path& path = entry.path();
    // Among the hidden ones are the "._" files that macOS leaves beside each real one.
    if (path.filename().string().starts_with('.')) continue;
    const bool is_item = entry.is_directory() ? !fs::equivalent(path, results_) && path.filename() != "__MACOSX" &&
                                                    (!only_input_ || fs::exists(path / input_files_.at(*only_input_)))
                                              : only_input_ && is_array_file(path);
    if (is_item) names.push_back(path.filename());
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
  }
  return names;
}

std::map<std::string, fs::path> Collection::files_of(const std::string& item) const {
  if (is_array_file(inputs_ / item)) return {{only_input_.value(), inputs_ / item}};
  std::map<std::string, fs::path> files;
  for (const Port& port : ports_) {
    const fs::path file = inputs_ / item / input_files_.at(port.name);
    if (!port.is_optional || fs::exists(file)) files.emplace(port.name, file);
  }
  return files;
}

fs::path Collection::results_of(const std::string& item) const {
  return results_ / (is_array_file(inputs_ / item) ? fs::path{item}.stem() : fs::path{item});
}

bool Collection::is_done(const std::string& item) const {
  std::error_code missing;
  auto newest_input = fs::file_time_type::min();
  for (const auto& [name, file] : files_of(item)) {
    newest_input = std::max(newest_input, fs::last_write_time(file, missing));
    if (missing) return false;
  }
  return std::ranges::all_of(output_files_, [&](const auto& output) {
    return fs::last_write_time(results_of(item) / output.second, missing) >= newest_input && !missing;
  });
}

Tensors Collection::read(const std::string& item) const {
  Tensors tensors;
  for (const auto& [name, file] : files_of(item)) tensors.emplace(name, read_input(file, ports_, name));
  return tensors;
}

void Collection::write(const std::string& item, const Tensors& outputs) const {
  const fs::path folder = results_of(item);
  if (!fs::create_directory(folder)) {
    // A run that was killed may have left these.
    for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
      if (entry.path().extension() == ".partial") fs::remove(entry.path());
    }
  }
  write_outputs(outputs, output_files_, folder);
}

}  // namespace baton::cli
