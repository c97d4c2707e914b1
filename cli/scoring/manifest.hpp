// The record of which job a result folder belongs to, and of what that job has written.
//
// `.baton-model` names the job: a digest of the model and precision on one line, and the inputs' path on the next.
// `.baton-inputs` has a line with its version and its number of entries, and then a line for each subfolder that the
// job owns: the digest of the subfolder's name, and its receipt (see result_folder.hpp).
//
// Ranks on different machines can't safely append to one file. So each appends its new entries to a journal of its own,
// `.baton-inputs.RANK`, which the next job merges.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace baton::cli {

class Manifest {
 public:
  static constexpr int current_version = 2;

  static bool is_in(const std::filesystem::path& results);
  static void append_to_journal(const std::filesystem::path& results, int rank, const std::string& stem,
                                const std::string& receipt);

  /// Reads the one in `results`. Throws InvalidArgument if the folder holds results that are not known to be this
  /// job's.
  Manifest(std::filesystem::path results, std::string model_digest, std::filesystem::path inputs);

  /// That of the file that was read. In version 1 an entry held an input's inode number and ctime, not a receipt.
  int version() const { return version_; }

  /// Takes ownership of these subfolders. Throws InvalidArgument if something that the job does not own has such a
  /// name.
  void claim(const std::vector<std::string>& stems);
  /// The entry of a claimed subfolder, which is empty until it has results.
  std::string& receipt(const std::string& stem);
  /// Writes the current version, and removes the journals.
  void save() const;

 private:
  /// Returns false if the file is missing, truncated or of an unknown version.
  bool read_entries();
  std::vector<std::filesystem::path> journals() const;
  bool owns(const std::filesystem::path& entry) const;
  void expect_same_job() const;
  [[noreturn]] void refuse(const std::string& holding) const;

  std::filesystem::path results_;
  std::string model_digest_;
  std::filesystem::path inputs_;
  int version_ = current_version;
  std::map<std::string, std::string> receipts_;  ///< By the digest of a stem.
};

}  // namespace baton::cli
