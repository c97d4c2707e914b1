#include "core/mistaken_files.hpp"

#include <algorithm>
#include <array>

namespace baton {
namespace {

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view meaning;
};

constexpr auto signatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "a Git LFS pointer, not the file itself. Fetch that with git lfs pull"},
    {0, "<", "an HTML or XML page. A download may have saved the page, not the file that it links to"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "PK\x03\x04",
     "a zip archive, such as a PyTorch checkpoint or an .npz file. Export a model with "
     "torch.onnx.export, and save an array with numpy.save"},
    {0, "\x80\x02", "a pickle, such as a PyTorch checkpoint. Export the model with torch.onnx.export"},
    {0, "\x80\x03", "a Python pickle"},
    {0, "\x80\x04", "a Python pickle"},
    {0, "\x80\x05", "a Python pickle"},
    {8, "{\"", "a safetensors checkpoint, which has weights but no graph. Export the model to ONNX"},
    {0, "GGUF", "a GGUF model. Export the original to ONNX"},
    {4, "TFL3", "a TensorFlow Lite model. Convert it to ONNX"},
    {4, "ORTM", "in ONNX Runtime's own format. Use the .onnx file that it was made from"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model. Convert it to ONNX"},
    {0, "\x1f\x8b", "compressed with gzip. Unpack it first"},
    {0, "{", "JSON, such as a configuration or a server's error message"},
});

}  // namespace

std::optional<std::string_view> what_it_is_instead(const InputFile& file) {
  return what_it_is_instead(file.read(0, 256));
}

std::optional<std::string_view> what_it_is_instead(std::string_view head) {
  if (head.empty()) return "empty";
  // Text may start with a byte order mark and blank lines.
  const std::size_t text_start = std::min(head.find_first_not_of("\xef\xbb\xbf \t\r\n"), head.size());
  for (const auto& [offset, bytes, meaning] : signatures) {
    const std::size_t start = offset == 0 ? text_start : std::min(offset, head.size());
    if (head.substr(start).starts_with(bytes)) return meaning;
  }
  return std::nullopt;
}

}  // namespace baton
