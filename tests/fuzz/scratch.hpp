// What the fuzz targets share. Each reads real files, and may fail only with one of Baton's errors.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "core/files.hpp"

namespace baton::fuzz {

/// A folder of this process's own, with the store in it.
inline const std::filesystem::path& folder() {
  static const struct Scratch {
    std::filesystem::path path = std::filesystem::temp_directory_path() / ("baton-fuzz-" + std::to_string(getpid()));
    Scratch() {
      std::filesystem::create_directories(path);
      setenv("BATON_CACHE_DIR", (path / "store").c_str(), 1);
    }
    ~Scratch() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
  } scratch;
  return scratch.path;
}

inline std::filesystem::path saved(const std::filesystem::path& name, std::string_view bytes) {
  write_file(folder() / name, {&bytes, 1}, Readers::owner);
  return folder() / name;
}

/// Each target defines it.
void try_input(std::string_view bytes);

}  // namespace baton::fuzz

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  baton::fuzz::folder();
  baton::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
