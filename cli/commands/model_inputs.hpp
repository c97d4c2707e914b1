// A model's inputs for one run, from the flags --input and --shape.
#pragma once

#include "baton/graph.hpp"
#include "commands.hpp"

namespace baton::cli {

struct ModelInputs {
  Tensors tensors;  ///< On the host.
  std::vector<std::string> seeded;
  std::map<std::string, DType> converted;  ///< The file's dtype, for each input whose own is another.
  std::vector<std::string> files;          ///< The paths of --input.
};

/// Reads the files of --input, and seeds the other inputs at the sizes of --shape. If sizes are missing, one error
/// names them all.
ModelInputs inputs_for(const Graph& model, const Request& request);

}  // namespace baton::cli
