// What a folder of results is of. The file .baton-model names the job, and .baton-inputs each subfolder's files.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace baton::cli {

class Ledger {
 public:
  static bool is_in(const std::filesystem::path& results);

  /// Reads the one in `results`, and throws InvalidArgument if the results there are another job's. A .baton-inputs
  /// that is missing, cut short or of another version vouches for no result.
  Ledger(std::filesystem::path results, const std::string& model_digest, const std::filesystem::path& inputs);

  /// Throws InvalidArgument if this subfolder, which exists, can't be the job's.
  void expect_to_own(const std::string& stem) const;
  /// Notes that the subfolder is for the files with this identity. Gives whether that is news.
  bool assign(const std::string& stem, const std::string& identity);
  void save() const;

 private:
  void read_entries();

  std::filesystem::path results_;
  std::string job_;
  bool lists_every_subfolder_ = true;
  std::map<std::string, std::string> identities_;  ///< By the digest of a stem.
};

}  // namespace baton::cli
