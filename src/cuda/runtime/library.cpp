#include "cuda/runtime/library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <vector>

#include "core/environment.hpp"

namespace baton::cuda {
namespace {

std::vector<std::string> folders_in(const std::string& list) {
  std::vector<std::string> folders;
  std::istringstream stream{list};
  for (std::string folder; std::getline(stream, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

/// Where NVIDIA's pip packages have their libraries, if this code is part of a Python package beside them.
std::vector<std::string> package_folders() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&package_folders), &self);
  std::vector<std::string> folders;
  std::error_code absent;
  for (const auto& package :
       std::filesystem::directory_iterator{std::filesystem::path{self.dli_fname}.parent_path() / "../nvidia", absent})
    folders.push_back(package.path() / "lib");
  return folders;
}

/// `file` in each of `folders`, then in NVIDIA's pip packages, and then beside each folder of headers.
std::vector<std::string> paths_of(const std::string& file, std::vector<std::string> folders = {}) {
  std::ranges::move(package_folders(), std::back_inserter(folders));
  for (const std::string& headers : header_folders())
    folders.insert(folders.end(), {headers + "/../lib64", headers + "/../lib"});
  for (std::string& folder : folders) folder += "/" + file;
  return folders;
}

}  // namespace

std::vector<std::string> header_folders() { return folders_in(BATON_CUDA_HEADER_DIRS); }

SharedLibrary open_library(const std::string& file) {
  std::vector<std::string> names = paths_of(file);
  names.insert(names.begin(), file);
  return SharedLibrary{names};
}

std::optional<int64_t> library_size(const std::string& file) {
  const std::string folders = environment("LD_LIBRARY_PATH").value_or("") +
                              ":/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/local/cuda/lib64";
  for (const std::string& path : paths_of(file, folders_in(folders))) {
    std::error_code absent;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(path, absent));
    if (!absent) return size;
  }
  return std::nullopt;
}

}  // namespace baton::cuda
