// A folder of a model's inputs, and the folder of their results. An *item* is the file STEM.npy, or the subfolder STEM
// with a file for each input. Its results go to STEM/OUTPUT.npy.
#pragma once

#include <filesystem>

#include "baton/graph.hpp"
#include "core/files.hpp"

namespace baton::cli {

class Collection {
 public:
  Collection(const Graph& model, std::filesystem::path inputs, std::filesystem::path results);

  /// Makes the results' folder, and notes in it whose results these are. Throws InvalidArgument if it holds another's.
  void claim(const std::string& model_identity, const std::vector<std::string>& items) const;

  struct Listing {
    std::vector<std::string> items;   ///< Their names in the folder, in order.
    std::vector<std::string> others;  ///< What is neither an item, nor read for one, nor hidden. In order too.
  };
  /// Throws InvalidArgument if there is no item.
  Listing list() const;
  /// Those of `items` that lack a result, or have one that is of another file or of an older state of theirs. It notes
  /// which files they are now. Throws InvalidArgument if a folder of the user's has the name of an item's results.
  std::vector<std::string> missing(std::vector<std::string> items) const;

  /// Throws InvalidArgument.
  Tensors read(const std::string& item) const;
  void write(const std::string& item, const Tensors& outputs) const;

 private:
  std::map<std::string, std::filesystem::path> files_of(const std::string& item) const;
  std::filesystem::path results_of(const std::string& item) const;

  struct State {
    std::string identity;    ///< Of its files and their last change, whatever links and folders lead to them.
    FileTime oldest_result;  ///< 0 if one is missing.
    FileTime newest_result;
  };
  State state_of(const std::string& item) const;

  std::filesystem::path inputs_;
  std::filesystem::path results_;
  std::vector<Port> ports_;
  std::optional<std::string> only_input_;
  std::map<std::string, std::string> input_files_;
  std::map<std::string, std::string> output_files_;
};

}  // namespace baton::cli
