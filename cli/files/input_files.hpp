// A model's inputs from .npy and .npz files, in the dtypes that the model takes.
#pragma once

#include <filesystem>

#include "baton/graph.hpp"

namespace baton::cli {

struct FileInputs {
  Tensors tensors;
  std::map<std::string, DType> converted;  ///< The file's dtype, for each input whose own is another.
  std::vector<std::string> unused;         ///< The arrays of an archive that name no input.
};

/// One input, from a .npy file, or from an archive that has an array of its name or only one array.
///
/// It converts the dtype if no value changes. It also rounds f64 to f32, and either to bf16 and fp8, which NumPy lacks.
/// Throws InvalidArgument.
FileInputs read_input(const std::filesystem::path& path, const Port& port);

/// Each input that an archive has an array for. If the model needs only one input, the file may also be as for
/// `read_input`.
FileInputs read_inputs(const std::filesystem::path& path, const std::vector<Port>& ports);

}  // namespace baton::cli
