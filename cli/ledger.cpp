// .baton-model has the model's digest on one line, and then the inputs' path. The first line of .baton-inputs has the
// version and the number of entries. Each other line is an entry: the digests of a stem and of its files' identity.
#include "ledger.hpp"

#include <algorithm>
#include <fstream>
#include <utility>

#include "core/files.hpp"
#include "core/hash.hpp"
#include "core/text.hpp"
#include "port_files.hpp"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view job_name = ".baton-model";
constexpr std::string_view entries_name = ".baton-inputs";
constexpr int ledger_version = 1;

}  // namespace

bool Ledger::is_in(const fs::path& results) {
  std::error_code unreadable;
  return fs::exists(results / job_name, unreadable);
}

Ledger::Ledger(fs::path results, const std::string& model_digest, const fs::path& inputs)
    : results_(std::move(results)), job_(formatted("{}\n{}\n", model_digest, inputs.string())) {
  if (!is_in(results_) || std::ranges::none_of(fs::directory_iterator{results_}, is_folder)) return;
  const InputFile file{results_ / job_name};
  const std::string noted = file.read(0, file.size());
  const auto refuse = [&](std::string_view whose) {
    fail("{} holds the results of {}. Remove them, or choose another --output-dir", in_quotes(results_.string()),
         whose);
  };
  const std::size_t path_start = model_digest.size() + 1;
  if (!noted.starts_with(model_digest + '\n')) refuse("another model or precision");
  if (noted != job_) refuse("the inputs in " + in_quotes(noted.substr(path_start, noted.size() - path_start - 1)));
  read_entries();
}

void Ledger::read_entries() {
  std::ifstream file{results_ / entries_name};
  int version = 0;
  std::size_t count = 0;
  lists_every_subfolder_ = file >> version >> count && version == ledger_version;
  for (std::string stem, identity; lists_every_subfolder_ && file >> stem >> identity;) identities_[stem] = identity;
  lists_every_subfolder_ &= identities_.size() == count;
  if (!lists_every_subfolder_) identities_.clear();
}

void Ledger::expect_to_own(const std::string& stem) const {
  if (!lists_every_subfolder_ || identities_.contains(digest(stem))) return;
  if (!is_in(results_)) {
    fail(
        "{} holds folders with the names of inputs, but no {} to say whose results they are. Remove them, or choose "
        "another --output-dir",
        in_quotes(results_.string()), job_name);
  }
  fail("{} is no folder of this job's results. Move it, or rename the input of that name",
       in_quotes((results_ / stem).string()));
}

bool Ledger::assign(const std::string& stem, const std::string& identity) {
  return std::exchange(identities_[digest(stem)], identity) != identity;
}

void Ledger::save() const {
  std::string entries = formatted("{} {}\n", ledger_version, identities_.size());
  for (const auto& [stem, identity] : identities_) entries += formatted("{} {}\n", stem, identity);
  write_file(results_ / entries_name, std::array<std::string_view, 1>{entries});
  write_file(results_ / job_name, std::array<std::string_view, 1>{job_});
}

}  // namespace baton::cli
