// The folder of a job's results, STEM/OUTPUT.npy. The manifest says which inputs they are to be of, and a STEM whose
// results are not of those yet holds a marker. No time of a result counts, so a copy of the whole goes on as well.
#pragma once

#include <cstdio>
#include <memory>

#include "input_folder.hpp"

namespace baton::cli {

class ResultFolder {
 public:
  ResultFolder(const Graph& model, std::filesystem::path path);

  /// Makes the folder, waits for any other job in it, and keeps others out for this object's life. Gives those of the
  /// named items that are not done. Throws InvalidArgument if it holds another job's results, or something of the
  /// user's is in the way.
  std::vector<Item> claim(const std::string& model_digest, const InputFolder& inputs,
                          const std::vector<std::string>& names);

  /// Results that are stale from the start are written too, but don't count as done.
  void write(const Item& item, const Tensors& outputs, bool are_stale) const;

 private:
  void lock();
  bool is_whole(const std::filesystem::path& folder) const;

  std::filesystem::path path_;
  std::map<std::string, std::string> file_names_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

}  // namespace baton::cli
