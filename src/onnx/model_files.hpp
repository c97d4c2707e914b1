// The files that a model is made of, and the memory that loading them may take.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/files.hpp"
#include "core/limits.hpp"

namespace baton::onnx {

class ModelFiles {
 public:
  using File = std::shared_ptr<const InputFile>;

  /// Throws InvalidArgument, as does each function below.
  explicit ModelFiles(const std::filesystem::path& model);

  const File& model() const { return model_; }
  /// The file that a tensor names. It lies in the model's folder or in the same Hugging Face cache, links followed.
  File weights(std::string_view location);
  std::vector<std::string> weight_locations() const;

  int64_t stored_bytes() const { return stored_bytes_; }
  /// Counts memory that is about to be used.
  void take(int64_t bytes) { allowance_.take(bytes); }

 private:
  std::filesystem::path resolve(std::string_view location) const;
  void count_stored(const InputFile& file);

  File model_;
  std::filesystem::path folder_;
  std::map<std::string, std::filesystem::path, std::less<>> resolved_;
  std::map<std::filesystem::path, std::weak_ptr<const InputFile>> open_;
  File last_;  ///< Most models have one, which so stays open from one small tensor to the next.
  int64_t stored_bytes_ = 0;
  limits::Allowance allowance_{"loading this model", limits::loading_bytes};
};

}  // namespace baton::onnx
