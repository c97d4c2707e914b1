#include "manifest.hpp"

#include <algorithm>
#include <fstream>
#include <memory>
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
constexpr std::string_view no_receipt = "-";

}  // namespace

void Manifest::append_to_journal(const fs::path& results, int rank, const std::string& stem,
                                 const std::string& receipt) {
  const fs::path path = results / formatted("{}.{}", entries_name, rank);
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.c_str(), "a"), std::fclose};
  write_to(file.get(), in_quotes(path.string()), formatted("{} {}\n", digest(stem), receipt));
}

bool Manifest::is_in(const fs::path& results) { return is_there(results / job_name); }

Manifest::Manifest(fs::path results, std::string model_digest, fs::path inputs)
    : results_(std::move(results)), model_digest_(std::move(model_digest)), inputs_(std::move(inputs)) {
  if (!is_in(results_)) return;
  const bool is_whole = read_entries();
  const auto may_be_results = [&](const fs::path& entry) { return is_whole ? owns(entry) : is_folder(entry); };
  if (std::ranges::none_of(fs::directory_iterator{results_}, may_be_results)) {
    receipts_.clear();
    return;
  }
  if (!is_whole)
    refuse(formatted("results, but its {} is lost, cut short or of a version above {}", entries_name, current_version));
  expect_same_job();
}

bool Manifest::read_entries() {
  std::ifstream file{results_ / entries_name};
  std::size_t count = 0;
  if (!(file >> version_ >> count) || version_ < 1 || version_ > current_version) return false;
  for (std::string stem, receipt; file >> stem >> receipt;) receipts_[stem] = receipt == no_receipt ? "" : receipt;
  if (receipts_.size() != count) return false;
  for (const fs::path& path : journals()) {
    std::ifstream journal{path};
    // A kill may have cut the last line short. Such a receipt just fails to match.
    for (std::string stem, receipt; journal >> stem >> receipt;) receipts_[stem] = receipt;
  }
  return true;
}

std::vector<fs::path> Manifest::journals() const {
  const std::string prefix = formatted("{}.", entries_name);
  std::vector<fs::path> found;
  for (const fs::path& entry : entries_of(results_)) {
    const std::string name = entry.filename();
    if (name.starts_with(prefix) && name.find_first_not_of("0123456789", prefix.size()) == std::string::npos)
      found.push_back(entry);
  }
  return found;
}

bool Manifest::owns(const fs::path& entry) const {
  return is_folder(entry) && receipts_.contains(digest(entry.filename().string()));
}

/// Users edit this file when they move the inputs, so it may have a byte order mark and any line endings.
void Manifest::expect_same_job() const {
  const InputFile file{results_ / job_name};
  const std::string text = file.read(0, file.size());
  const std::size_t second_line =
      text.find_first_not_of("\r\n", text.find_first_of("\r\n", text.find_first_not_of("\r\n")));
  if (second_line == std::string::npos) refuse(formatted("results, but its {} lacks one of its two lines", job_name));
  if (text.find(model_digest_) == std::string::npos)
    refuse(formatted("the results of another model or precision, by its {}", job_name));
  const std::string rest = text.substr(second_line);
  const std::string noted = rest.substr(0, rest.find_last_not_of(" \t\r\n") + 1);
  if (std::error_code gone; rest != inputs_.string() + '\n' && !fs::equivalent(noted, inputs_, gone))
    refuse(formatted("the results of the inputs in {}, by its {}", in_quotes(noted), job_name));
}

void Manifest::claim(const std::vector<std::string>& stems) {
  std::vector<std::string> in_the_way;
  for (const std::string& stem : stems) {
    if (is_there(results_ / stem) && !owns(results_ / stem)) in_the_way.push_back(stem);
    receipts_.try_emplace(digest(stem));
  }
  if (in_the_way.empty()) return;
  fail("{} holds {} where results should go, and no {} makes that this job's. Move it, or choose another --output-dir",
       in_quotes(results_.string()), first_and_more(in_the_way), is_in(results_) ? entries_name : job_name);
}

void Manifest::refuse(const std::string& holding) const {
  fail("{} holds {}. Remove them, or choose another --output-dir", in_quotes(results_.string()), holding);
}

std::string& Manifest::receipt(const std::string& stem) { return receipts_.at(digest(stem)); }

void Manifest::save() const {
  std::string entries = formatted("{} {}\n", current_version, receipts_.size());
  for (const auto& [stem, receipt] : receipts_)
    entries += formatted("{} {}\n", stem, receipt.empty() ? no_receipt : receipt);
  const std::string job = formatted("{}\n{}\n", model_digest_, inputs_.string());
  write_file(results_ / entries_name, std::array<std::string_view, 1>{entries});
  write_file(results_ / job_name, std::array<std::string_view, 1>{job});
  for (const fs::path& journal : journals()) fs::remove(journal);
}

}  // namespace baton::cli
