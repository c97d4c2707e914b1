// The folder of a job's results, STEM/OUTPUT.npy, and the test for which of them are done.
//
// Times and inode numbers can't tell whether a result is current: a write through a memory map need not change them,
// and a copy changes them all. So each result has a *receipt*, one digest of the model, the input arrays that were read
// and the output arrays that were written. An item is done exactly when its files give the same receipt again.
#pragma once

#include <cstdio>
#include <memory>

#include "input_folder.hpp"

namespace baton::cli {

class ResultFolder {
 public:
  /// `inputs` must outlive it.
  ResultFolder(const Graph& model, std::string model_digest, const InputFolder& inputs, std::filesystem::path path,
               int rank);

  /// Throws InvalidArgument if a result of `items` would replace one of the files `sources`.
  void protect(const std::vector<std::string>& sources, const std::vector<Item>& items) const;
  /// Rank 0 calls it first. It makes the folder, waits for any other job in it, keeps others out for this object's
  /// life, and fills in the items' receipts. Throws InvalidArgument if the folder holds another job's results, or if
  /// something of the user's is in the way.
  void claim(std::vector<Item>& items);

  /// Reads the item's inputs and results, and returns whether it is done. Results that are not current get a marker.
  bool verify(const Item& item) const;

  void write(const Item& item, const Tensors& inputs, const Tensors& outputs) const;

 private:
  void lock();
  std::string receipt_of(const Tensors& inputs, const Tensors& outputs) const;
  /// Empty if one of the files can't be read.
  std::string receipt_on_disk(const Item& item) const;
  bool was_done_in_version_1(const Item& item, const std::string& entry) const;

  std::string model_digest_;
  const InputFolder& inputs_;
  std::filesystem::path path_;
  int rank_;
  std::map<std::string, std::string> file_names_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

}  // namespace baton::cli
