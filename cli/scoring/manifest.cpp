// .baton-model has the model's digest on one line, and then the inputs' path. The first line of .baton-inputs has the
// version and the number of entries. Each other line is an entry: the digests of a stem and of its files' identity.
#include "manifest.hpp"

#include <algorithm>
#include <fstream>
#include <utility>

#include "commands/common.hpp"
#include "core/files.hpp"
#include "core/hash.hpp"
#include "files/folders.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view job_name = ".baton-model";
constexpr std::string_view entries_name = ".baton-inputs";
constexpr int manifest_version = 1;

}  // namespace

bool Manifest::is_in(const fs::path& results) { return is_there(results / job_name); }

Manifest::Manifest(fs::path results, std::string model_digest, fs::path inputs)
    : results_(std::move(results)), model_digest_(std::move(model_digest)), inputs_(std::move(inputs)) {
  if (!is_in(results_)) return;
  const bool is_whole = read_entries();
  const auto may_be_results = [&](const fs::path& entry) { return is_whole ? owns(entry) : is_folder(entry); };
  if (std::ranges::none_of(fs::directory_iterator{results_}, may_be_results)) {
    identities_.clear();
    return;
  }
  if (!is_whole)
    refuse(formatted("results, but its {} is lost, cut short or not of version {}", entries_name, manifest_version));
  expect_same_job();
}

bool Manifest::read_entries() {
  std::ifstream file{results_ / entries_name};
  int version = 0;
  std::size_t count = 0;
  if (!(file >> version >> count) || version != manifest_version) return false;
  for (std::string stem, identity; file >> stem >> identity;) identities_[stem] = identity;
  return identities_.size() == count;
}

bool Manifest::owns(const fs::path& entry) const {
  return is_folder(entry) && identities_.contains(digest(entry.filename().string()));
}

/// The user who moves the inputs edits the file, so it may end its lines in any way.
void Manifest::expect_same_job() const {
  const InputFile file{results_ / job_name};
  const std::string text = file.read(0, file.size());
  if (text.find(model_digest_) == std::string::npos)
    refuse(formatted("the results of another model or precision, by its {}", job_name));
  const std::string rest = text.substr(text.find('\n') + 1);
  const std::string noted = rest.substr(0, rest.find_last_not_of(" \t\r\n") + 1);
  if (std::error_code gone; rest != inputs_.string() + '\n' && !fs::equivalent(noted, inputs_, gone))
    refuse(formatted("the results of the inputs in {}, by its {}", in_quotes(noted), job_name));
}

void Manifest::expect_room_for(const std::vector<std::string>& stems) const {
  std::vector<std::string> in_the_way;
  for (const std::string& stem : stems) {
    if (is_there(results_ / stem) && !owns(results_ / stem)) in_the_way.push_back(stem);
  }
  if (in_the_way.empty()) return;
  fail("{} holds {} where results should go, and no {} makes that this job's. Move it, or choose another --output-dir",
       in_quotes(results_.string()), first_and_more(in_the_way), is_in(results_) ? entries_name : job_name);
}

void Manifest::refuse(const std::string& holding) const {
  fail("{} holds {}. Remove them, or choose another --output-dir", in_quotes(results_.string()), holding);
}

bool Manifest::assign(const std::string& stem, const std::string& identity) {
  return std::exchange(identities_[digest(stem)], identity) != identity;
}

void Manifest::save() const {
  std::string entries = formatted("{} {}\n", manifest_version, identities_.size());
  for (const auto& [stem, identity] : identities_) entries += formatted("{} {}\n", stem, identity);
  const std::string job = formatted("{}\n{}\n", model_digest_, inputs_.string());
  write_file(results_ / entries_name, std::array<std::string_view, 1>{entries});
  write_file(results_ / job_name, std::array<std::string_view, 1>{job});
}

}  // namespace baton::cli
