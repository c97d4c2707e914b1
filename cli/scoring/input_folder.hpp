// A folder of a model's inputs. An *item* is the file STEM.npy, or the subfolder STEM with a file for each input.
// In a folder that has neither, each archive STEM.npz is one.
#pragma once

#include <filesystem>

#include "baton/graph.hpp"

namespace baton::cli {

struct Item {
  std::string name;
  std::string stem;
  std::string receipt;  ///< Of its last results, if it has any. See result_folder.hpp.
};

class InputFolder {
 public:
  InputFolder(const Graph& model, const std::filesystem::path& path);

  /// With symbolic links resolved, so that a job stays with its folder if a link is repointed meanwhile.
  const std::filesystem::path& path() const { return path_; }

  struct Listing {
    std::vector<Item> items;          ///< Sorted by name.
    std::vector<std::string> others;  ///< The visible files and folders that the job ignores, sorted.
  };
  /// Leaves out the job's `results`, which may lie inside this folder. Throws InvalidArgument if there is no item.
  Listing list(const std::filesystem::path& results) const;

  /// The file for each of the model's inputs, for the item of that name. An archive is listed once, without an input.
  std::map<std::string, std::filesystem::path> files_of(const std::string& name) const;
  /// Throws InvalidArgument.
  Tensors read(const Item& item) const;

 private:
  bool is_item(const std::filesystem::path& entry) const;

  std::filesystem::path path_;
  std::vector<Port> ports_;
  std::optional<std::string> only_input_;
  std::map<std::string, std::string> file_names_;
};

}  // namespace baton::cli
