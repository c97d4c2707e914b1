// The first line has the version, and the inode of the results' folder. Each other is an entry: the digests of a
// folder's name and of its files' identity, and a time in seconds and nanoseconds.
#include "ledger.hpp"

#include <fstream>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "port_files.hpp"

namespace baton::cli {
namespace {

constexpr std::string_view ledger_name = ".baton-inputs";
constexpr int ledger_version = 1;

}  // namespace

Ledger::Ledger(std::filesystem::path results) : results_(std::move(results)) {
  std::ifstream file{results_ / ledger_name};
  int version = 0;
  uint64_t inode = 0;
  was_read_ = file >> version >> inode && version == ledger_version;
  // Copying gives old results new times, so in a copy no time tells them from those that replaced them.
  const bool is_a_copy = inode != inode_of(results_ / ".");
  Entry entry;
  auto& [seconds, nanoseconds] = entry.foreign_until;
  for (std::string folder; was_read_ && file >> folder >> entry.identity >> seconds >> nanoseconds;)
    entries_[folder] = is_a_copy && entry.foreign_until != FileTime{} ? Entry{"unknown"} : entry;
}

bool Ledger::disowns(const std::string& folder) const { return was_read_ && !entries_.contains(digest(folder)); }

FileTime Ledger::assign(const std::string& folder, const std::string& identity, FileTime newest_result) {
  Entry& entry = entries_[digest(folder)];
  if (entry.identity != identity) entry = {identity, newest_result};
  return entry.foreign_until;
}

void Ledger::save() const {
  std::string text = formatted("{} {}\n", ledger_version, inode_of(results_ / "."));
  for (const auto& [folder, entry] : entries_)
    text += formatted("{} {} {} {}\n", folder, entry.identity, entry.foreign_until.first, entry.foreign_until.second);
  write_file(results_ / ledger_name, std::array<std::string_view, 1>{text});
}

}  // namespace baton::cli
