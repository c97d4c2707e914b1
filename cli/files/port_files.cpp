#include "port_files.hpp"

#include <sys/stat.h>

#include <set>

#include "core/text.hpp"
#include "npy.hpp"
#include "onnx/model.hpp"

namespace baton::cli {
namespace {

std::string safe_stem(const std::string& name) {
  constexpr std::size_t longest = 200;
  std::size_t length = std::min(name.size(), longest);
  while (length > 0 && length < name.size() && (name[length] & 0xC0) == 0x80) --length;
  std::string stem = name.substr(0, length);
  for (char& letter : stem) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '/' || letter == '\\' || letter == ':' || code < ' ' || code == 0x7F) letter = '_';
  }
  return stem;
}

/// It does not follow a symbolic link, and gives 0 if there is no such file.
uint64_t inode_of(const std::filesystem::path& file) {
  struct stat status{};
  return lstat(file.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

std::map<std::string, std::string> file_names_for(const std::vector<Port>& ports) {
  std::map<std::string, std::string> files;
  std::set<std::string> taken;
  for (const Port& port : ports) {
    files[port.name] = safe_stem(port.name);
    if (safe_stem(port.name) == port.name) taken.insert(port.name);
  }
  for (auto& [name, file] : files) {
    for (int n = 2; file != name && !taken.insert(file).second; ++n) file = formatted("{}_{}", safe_stem(name), n);
    file += ".npy";
  }
  return files;
}

std::vector<std::string> files_of_model(const std::filesystem::path& model) {
  std::vector<std::string> files{model.string()};
  for (const std::string& weights : onnx::read_model(model).weight_files)
    files.push_back(model.parent_path() / weights);
  return files;
}

void refuse_to_overwrite(const std::vector<std::string>& sources, const std::filesystem::path& destination,
                         const std::string& what, std::string_view flag) {
  for (const std::string& source : sources) {
    if (std::error_code missing; std::filesystem::equivalent(source, destination, missing))
      fail("{} would overwrite {}, which this run reads. Choose another {}", what, in_quotes(source), flag);
  }
}

void refuse_to_overwrite(const std::vector<std::string>& sources, const std::map<std::string, std::string>& names,
                         const std::filesystem::path& folder) {
  for (const auto& [name, file] : names)
    refuse_to_overwrite(sources, folder / file, "output " + in_quotes(name), "--output-dir");
}

void write_outputs(const Tensors& outputs, const std::map<std::string, std::string>& names,
                   const std::filesystem::path& folder) {
  std::map<uint64_t, std::string_view> written;
  for (const auto& [name, tensor] : outputs) {
    const std::filesystem::path file = folder / names.at(name);
    if (const auto other = written.find(inode_of(file)); other != written.end()) {
      fail<Error>("outputs {} and {} would be one file in {}. Write to a file system that tells their names apart",
                  in_quotes(other->second), in_quotes(name), in_quotes(folder.string()));
    }
    write_npy(file, tensor);
    if (const uint64_t inode = inode_of(file); inode != 0) written.emplace(inode, name);
  }
}

}  // namespace baton::cli
