// An entry is the file DIRECTORY/vVERSION/SECTION/DIGEST, named by the digest of its key. It holds the digest of that
// name and the value together, and then the value.
#include "core/store.hpp"

#include <algorithm>
#include <array>
#include <atomic>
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

// The directory may be one that the user keeps other things in, so only files named as ours count.
bool is_entry_name(const std::string& name) {
  return name.ends_with(".partial") ||
         (name.size() == digest_size && name.find_first_not_of("0123456789abcdef") == std::string::npos);
}

std::vector<Entry> list_entries(const fs::path& directory) {
  std::vector<Entry> entries;
  if (directory.empty()) return entries;
  std::error_code error;
  for (fs::recursive_directory_iterator file{root_of(directory), error}, end; !error && file != end;
       file.increment(error)) {
    if (file.depth() != 1 || !is_entry_name(file->path().filename().string())) continue;
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone) entries.push_back({file->path(), bytes, file->last_write_time(gone)});
  }
  return entries;
}

// Compiled kernels are code, so nobody else may put any there. Others may read them, for a store that is shipped.
void create_private_folder(const fs::path& folder) {
  if (fs::create_directories(folder))
    fs::permissions(folder, fs::perms::group_write | fs::perms::others_write, fs::perm_options::remove);
}

// Listing the store is slow, so a process does it at its first write and after each sixteenth of the limit.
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
  try {
    if (directory_.empty() || !fs::exists(entry)) return std::nullopt;
    const std::string bytes = read_file(entry);
    std::string value = bytes.substr(std::min(digest_size, bytes.size()));
    if (!bytes.starts_with(checksum(entry, value))) fail("{} is damaged", in_quotes(entry.string()));
    fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
    return value;
  } catch (const std::runtime_error& error) {
    log_message(LogLevel::warning, "store: {}", error.what());
    return std::nullopt;
  }
}

void Store::put(std::string_view section, std::string_view key, std::string_view value) const {
  if (directory_.empty()) return;
  const fs::path entry = root_of(directory_) / section / digest(key);
  try {
    create_private_folder(root_of(directory_));
    create_private_folder(entry.parent_path());
    const std::string sum = checksum(entry, value);
    write_file(entry, std::array<std::string_view, 2>{sum, value});
    if (is_time_to_trim(static_cast<int64_t>(sum.size() + value.size()), limit_)) trim(limit_);
  } catch (const std::runtime_error& error) {
    log_message(LogLevel::info, "store: not remembered: {}", error.what());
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
    bytes -= entry.bytes;
    std::error_code ignored;
    if ((bytes < 0 || entry.bytes == 0) && fs::remove(entry.path, ignored)) {
      ++removed.entries;
      removed.bytes += entry.bytes;
    }
  }
  return removed;
}

}  // namespace baton
