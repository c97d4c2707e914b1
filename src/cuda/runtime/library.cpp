#include "cuda/runtime/library.hpp"

#include <filesystem>
#include <sstream>
#include <vector>

#include "core/environment.hpp"

namespace baton::cuda {
namespace {

std::vector<std::string> paths_in(const std::string& folders, const std::string& file) {
  std::vector<std::string> paths;
  std::istringstream list{folders};
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) paths.push_back(std::filesystem::path{folder} / file);
  }
  return paths;
}

}  // namespace

SharedLibrary open_library(const std::string& file) {
  std::vector<std::string> names = paths_in(BATON_CUDA_LIBRARY_DIRS, file);
  names.insert(names.begin(), file);
  return SharedLibrary{names};
}

std::optional<int64_t> library_size(const std::string& file) {
  const std::string folders =
      environment("LD_LIBRARY_PATH").value_or("") +
      ":/usr/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/local/cuda/lib64:" +
      BATON_CUDA_LIBRARY_DIRS;
  for (const std::string& path : paths_in(folders, file)) {
    std::error_code absent;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(path, absent));
    if (!absent) return size;
  }
  return std::nullopt;
}

}  // namespace baton::cuda
