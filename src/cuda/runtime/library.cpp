// A process holds one library of each file name: whoever opens it first decides for everyone, PyTorch included. So
// Baton takes the copy that is loaded already, and otherwise prefers NVIDIA's pip packages, which are the ones that a
// PyTorch in the same environment will ask for.
#include "cuda/runtime/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <vector>

#include "core/environment.hpp"
#include "core/package_folders.hpp"
#include "core/text.hpp"

namespace baton::cuda {
namespace {

using Paths = std::vector<std::string>;

Paths folders_in(const std::string& list) {
  Paths folders;
  std::istringstream stream{list};
  for (std::string folder; std::getline(stream, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

/// NVIDIA's pip packages.
Paths package_roots() {
  Paths roots;
  for (const std::string& folder : package_folders()) {
    std::error_code absent;
    const std::size_t earlier = roots.size();
    for (const auto& package : std::filesystem::directory_iterator{folder + "/nvidia", absent})
      roots.push_back(package.path());
    std::sort(roots.begin() + earlier, roots.end());
  }
  return roots;
}

/// The toolkits of the build's headers, and then those in the usual places.
Paths toolkit_roots() {
  Paths roots = folders_in(BATON_CUDA_HEADER_DIRS);
  for (std::string& root : roots) root += "/..";
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"})
    std::ranges::move(folders_in(environment(variable).value_or("")), std::back_inserter(roots));
  roots.insert(roots.end(), {"/usr/local/cuda", "/opt/cuda"});
  return roots;
}

/// The path from which the process has loaded a library of this name.
std::optional<std::string> loaded_path(const std::string& file) {
  void* const handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return std::nullopt;
  const link_map* map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  std::string path = map->l_name;
  dlclose(handle);
  return path;
}

/// Where to look for `file`, in order. `system` is what to try in the place of the loader's own search.
Paths paths_of(const std::string& file, const Paths& system) {
  if (const std::optional<std::string> loaded = loaded_path(file)) return {*loaded};
  Paths paths;
  for (const std::string& root : package_roots()) paths.push_back(formatted("{}/lib/{}", root, file));
  paths.insert(paths.end(), system.begin(), system.end());
  for (const std::string& root : toolkit_roots())
    paths.insert(paths.end(), {formatted("{}/lib64/{}", root, file), formatted("{}/lib/{}", root, file)});
  return paths;
}

bool is_missing(const std::string& path) {
  std::error_code absent;
  return !std::filesystem::exists(path, absent);
}

}  // namespace

Paths header_folders() {
  Paths folders = folders_in(BATON_CUDA_HEADER_DIRS);
  if (!folders.empty()) return folders;
  for (const Paths& roots : {package_roots(), toolkit_roots()}) {
    for (const std::string& root : roots) folders.push_back(root + "/include");
  }
  std::erase_if(folders, is_missing);
  return folders;
}

SharedLibrary open_library(const std::string& file) {
  Paths names = paths_of(file, {file});
  // The error is then about a file that is there, or else about the bare name.
  std::erase_if(names, [&](const std::string& name) { return name != file && is_missing(name); });
  if (names.empty()) names = {file};  // It is loaded, and its file has been deleted since.
  return SharedLibrary{names};
}

std::optional<int64_t> library_size(const std::string& file) {
  Paths system = folders_in(environment("LD_LIBRARY_PATH").value_or("") +
                            ":/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64");
  for (std::string& folder : system) folder += "/" + file;
  for (const std::string& path : paths_of(file, system)) {
    std::error_code absent;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(path, absent));
    if (!absent) return size;
  }
  return std::nullopt;
}

Paths ranked_files(std::string_view stem, std::span<const int> majors) {
  Paths loaded;
  Paths installed;
  Paths unseen;
  for (const int major : majors) {
    const std::string file = formatted("{}.so.{}", stem, major);
    if (loaded_path(file)) {
      loaded.push_back(file);
    } else {
      (library_size(file) ? installed : unseen).push_back(file);
    }
  }
  for (const Paths& rest : {installed, unseen}) loaded.insert(loaded.end(), rest.begin(), rest.end());
  return loaded;
}

SharedLibrary open_first(std::span<const std::string> files, SharedLibrary (*open)(const std::string&)) {
  std::vector<std::string> reasons;
  for (const std::string& file : files) {
    try {
      return open(file);
    } catch (const DeviceError& error) {
      reasons.emplace_back(error.what());
    }
  }
  throw DeviceError{joined(reasons, "; ")};
}

}  // namespace baton::cuda
