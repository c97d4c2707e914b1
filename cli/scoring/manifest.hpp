// What a folder of results is of. The file .baton-model names the job, and .baton-inputs each subfolder's files.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace baton::cli {

class Manifest {
 public:
  static bool is_in(const std::filesystem::path& results);

  /// Reads the one in `results`. Throws InvalidArgument if there are results, and they are not known as this job's.
  Manifest(std::filesystem::path results, std::string model_digest, std::filesystem::path inputs);

  /// Throws InvalidArgument if anything but a subfolder of the job's has one of these names.
  void expect_room_for(const std::vector<std::string>& stems) const;
  /// Notes that the subfolder is for the files with this identity. Gives whether that is news.
  bool assign(const std::string& stem, const std::string& identity);
  void save() const;

 private:
  /// Gives whether the file was whole.
  bool read_entries();
  bool owns(const std::filesystem::path& entry) const;
  void expect_same_job() const;
  [[noreturn]] void refuse(const std::string& holding) const;

  std::filesystem::path results_;
  std::string model_digest_;
  std::filesystem::path inputs_;
  std::map<std::string, std::string> identities_;  ///< By the digest of a stem.
};

}  // namespace baton::cli
