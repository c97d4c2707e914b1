// A folder of a model's inputs. An *item* is the file STEM.npy, or the subfolder STEM with a file for each input.
#pragma once

#include <filesystem>

#include "baton/graph.hpp"

namespace baton::cli {

struct Item {
  std::string name;
  std::string stem;
  std::string identity;  ///< Of its files and their last change, whatever links and folders lead to them.
};

class InputFolder {
 public:
  InputFolder(const Graph& model, const std::filesystem::path& path);

  /// Without links, so that a job stays with one folder when a link to it is turned to another.
  const std::filesystem::path& path() const { return path_; }

  struct Listing {
    std::vector<std::string> items;   ///< Their names in the folder, in order.
    std::vector<std::string> others;  ///< What is neither an item, nor read for one, nor hidden. In order too.
  };
  /// Leaves out the job's `results`, which may lie within. Throws InvalidArgument if there is no item.
  Listing list(const std::filesystem::path& results) const;

  Item as_it_is_now(const std::string& name) const;

  struct Contents {
    Tensors tensors;
    bool has_changed = false;  ///< They may not be those that the item's identity stands for.
  };
  /// Throws InvalidArgument.
  Contents read(const Item& item) const;

 private:
  bool is_item(const std::filesystem::path& entry) const;
  /// For each input's name.
  std::map<std::string, std::filesystem::path> files_of(const std::string& name) const;

  std::filesystem::path path_;
  std::vector<Port> ports_;
  std::optional<std::string> only_input_;
  std::map<std::string, std::string> file_names_;
};

}  // namespace baton::cli
