#include "core/files.hpp"

#include <cerrno>
#include <fstream>
#include <random>

#include "core/text.hpp"

namespace baton {

std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (!error) {
    std::string bytes(size, '\0');
    if (std::ifstream{path, std::ios::binary}.read(bytes.data(), static_cast<std::streamsize>(size))) return bytes;
    error = {errno, std::generic_category()};
  }
  fail("can't read {}: {}", in_quotes(path.string()), error.message());
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  std::random_device random;
  const auto partial = path.parent_path() / formatted(".{:08x}{:08x}.partial", random(), random());
  std::ofstream file{partial, std::ios::binary};
  for (const std::string_view piece : pieces) file.write(piece.data(), static_cast<std::streamsize>(piece.size()));
  file.close();

  std::error_code error{file ? 0 : errno, std::generic_category()};
  if (file) std::filesystem::rename(partial, path, error);
  if (file && !error) return;
  std::error_code ignored;
  std::filesystem::remove(partial, ignored);
  fail<Error>("can't write {}: {}", in_quotes(path.string()), error.message());
}

}  // namespace baton
