// An entry is the file DIRECTORY/vVERSION/SECTION/DIGEST, named by the digest of its key. The file holds a checksum of
// its name and the value, followed by the value.
#include "core/store.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <memory>
#include <sstream>
#include <vector>

#include "core/environment.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/log.hpp"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t digest_size = 32;

struct Entry {
  fs::path path;
  int64_t bytes;
  fs::file_time_type last_use;
};

fs::path root_of(const fs::path& directory) { return directory / formatted("v{}", Store::format_version); }

std::string checksum(const fs::path& entry, std::string_view value) {
  return digest(entry.filename().string() + digest(value));
}

std::optional<std::string> verified_value(const fs::path& entry, int64_t most_bytes) {
  try {
    const InputFile file{entry};
    if (!file.is_trusted()) fail("{} is ignored, because another user may have written it", in_quotes(entry.string()));
    const std::string bytes = file.read(0, most_bytes);
    std::string value = bytes.substr(std::min(digest_size, bytes.size()));
    if (!bytes.starts_with(checksum(entry, value))) fail("{} is damaged", in_quotes(entry.string()));
    return value;
  } catch (const Error& error) {
    log_message(LogLevel::warning, "store: {}", error.what());
    return std::nullopt;
  }
}

// The directory may be one that the user keeps other things in, so only files named as ours count.
bool is_entry_name(const std::string& name) {
  return is_partial_file(name) ||
         (name.size() == digest_size && name.find_first_not_of("0123456789abcdef") == std::string::npos);
}

// std::filesystem's iterators call std::terminate if they run out of memory.
std::vector<fs::path> paths_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir(folder.c_str()), closedir};
  while (const dirent* item = listing ? readdir(listing.get()) : nullptr) {
    if (const std::string_view name = item->d_name; name != "." && name != "..") paths.push_back(folder / name);
  }
  return paths;
}

std::vector<Entry> list_entries(const fs::path& directory) {
  std::vector<Entry> entries;
  if (directory.empty()) return entries;
  for (const fs::path& section : paths_in(root_of(directory))) {
    std::error_code gone;
    if (fs::is_symlink(section, gone)) continue;
    for (const fs::path& file : paths_in(section)) {
      const auto bytes = static_cast<int64_t>(fs::file_size(file, gone));
      if (!gone && is_entry_name(file.filename().string()))
        entries.push_back({file, bytes, fs::last_write_time(file, gone)});
    }
  }
  return entries;
}

// Only the owner gets access: compiled kernels are executable code, and the entries reveal which models a user runs.
void create_private_folder(const fs::path& folder) {
  if (mkdir(folder.c_str(), S_IRWXU) == 0 || errno != ENOENT || !folder.has_parent_path()) return;
  create_private_folder(folder.parent_path());
  mkdir(folder.c_str(), S_IRWXU);
}

// Listing the store is slow, so a process does it at its first write and each time that it has written another
// sixteenth of the limit.
bool is_time_to_trim(int64_t written, int64_t limit) {
  static std::atomic<int64_t> total{0};
  const int64_t before = total.fetch_add(written);
  const int64_t interval = limit / 16 + 1;
  return before == 0 || before / interval != (before + written) / interval;
}

}  // namespace

Store::Store(fs::path directory, int64_t limit) : directory_(std::move(directory)), limit_(limit) {}

Store Store::from_environment() {
  if (const auto directory = environment("BATON_CACHE_DIR")) return Store{*directory};
  if (const auto cache = environment("XDG_CACHE_HOME")) return Store{fs::path{*cache} / "baton"};
  if (const auto home = environment("HOME")) return Store{fs::path{*home} / ".cache" / "baton"};
  return Store{{}};
}

std::optional<std::string> Store::get(std::string_view section, std::string_view key) const {
  const fs::path entry = root_of(directory_) / section / digest(key);
  std::error_code ignored;
  if (directory_.empty() || !fs::exists(entry, ignored)) return std::nullopt;
  std::optional<std::string> value = verified_value(entry, limit_);
  if (value) fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
  return value;
}

void Store::put(std::string_view section, std::string_view key, std::string_view value) const {
  if (!directory_.empty()) write_entry(root_of(directory_) / section / digest(key), value);
}

void Store::write_entry(const fs::path& entry, std::string_view value) const {
  try {
    create_private_folder(entry.parent_path());
    const std::string sum = checksum(entry, value);
    write_file(entry, std::array<std::string_view, 2>{sum, value}, Readers::owner);
    if (is_time_to_trim(static_cast<int64_t>(sum.size() + value.size()), limit_)) trim(limit_);
  } catch (const std::runtime_error& error) {
    log_message(LogLevel::info, "store: not remembered: {}", error.what());
  }
}

std::string Store::pack(fs::file_time_type since) const {
  std::string packed;
  for (const Entry& entry : list_entries(directory_)) {
    if (entry.last_use < since || is_partial_file(entry.path)) continue;
    if (const std::optional<std::string> value = verified_value(entry.path, limit_)) {
      packed += formatted("{} {} {}\n", entry.path.parent_path().filename().string(), entry.path.filename().string(),
                          value->size());
      packed += *value;
    }
  }
  return packed;
}

void Store::unpack(std::string_view packed) const {
  while (!directory_.empty() && !packed.empty()) {
    const std::string_view heading = packed.substr(0, packed.find('\n'));
    std::string section;
    std::string name;
    std::size_t size = 0;
    std::istringstream{std::string{heading}} >> section >> name >> size;
    packed.remove_prefix(std::min(heading.size() + 1, packed.size()));
    if (!is_entry_name(name) || name.find('.') != std::string::npos ||
        section.find_first_of("./") != std::string::npos || size > packed.size()) {
      return log_message(LogLevel::warning, "store: what was handed over is damaged");
    }
    write_entry(root_of(directory_) / section / name, packed.substr(0, size));
    packed.remove_prefix(size);
  }
}

void Store::require_writable() const {
  if (directory_.empty()) fail("the store has no folder. Set BATON_CACHE_DIR");
  const fs::path probe = root_of(directory_) / "probe";
  try {
    create_private_folder(root_of(directory_));
    write_file(probe, {});
    fs::remove(probe);
  } catch (const std::runtime_error& error) {
    fail<Error>("the store {} can't be written: {}", in_quotes(directory_.string()), error.what());
  }
}

std::map<std::string, Store::Usage> Store::usage() const {
  std::map<std::string, Usage> sections;
  for (const Entry& entry : list_entries(directory_)) {
    Usage& section = sections[entry.path.parent_path().filename().string()];
    ++section.entries;
    section.bytes += entry.bytes;
  }
  return sections;
}

Store::Usage Store::trim(int64_t bytes) const {
  std::vector<Entry> entries = list_entries(directory_);
  std::ranges::sort(entries, std::greater{}, &Entry::last_use);
  Usage removed;
  for (const Entry& entry : entries) {
    // An empty file may be one that another process is about to write. It counts as one byte, so that it is removed
    // only when the budget is used up.
    bytes -= std::max<int64_t>(entry.bytes, 1);
    std::error_code ignored;
    if (bytes < 0 && fs::remove(entry.path, ignored)) {
      ++removed.entries;
      removed.bytes += entry.bytes;
    }
  }
  return removed;
}

}  // namespace baton
