#include "input_files.hpp"

#include <algorithm>

#include "baton/array_ops.hpp"
#include "core/text.hpp"
#include "npy.hpp"
#include "zip.hpp"

namespace baton::cli {
namespace {

constexpr std::string_view array_suffix = ".npy";

/// Which elements of the vector `given` have another value in `converted`.
Tensor changed_elements(const Tensor& given, const Tensor& converted, bool may_round) {
  const Tensor before = given.to(DType::f64);
  const Tensor after = converted.to(DType::f64);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (may_round) return less(abs(before), infinity) & ~less(abs(after), infinity);
  const Tensor differs = not_equal(before, after);
  // The largest 64-bit integer, to which a larger number saturates, rounds up to a power of two as an f64.
  if (is_floating(given.dtype()) && (converted.dtype() == DType::i64 || converted.dtype() == DType::u64))
    return differs | ~less(before, converted.dtype() == DType::i64 ? 0x1p63 : 0x1p64);
  if (is_floating(given.dtype())) return differs & (equal(before, before) | equal(after, after));
  // An f64 does not tell large integers apart.
  return differs | not_equal(converted.to(given.dtype()), given);
}

void add_input(const Tensor& given, const Port& port, FileInputs& inputs) {
  const Tensor& converted = inputs.tensors.emplace(port.name, given.to(port.dtype)).first->second;
  if (given.dtype() == port.dtype) return;
  inputs.converted.emplace(port.name, given.dtype());
  if (given.size() == 0) return;
  const bool may_round = is_floating(given.dtype()) && (port.dtype == DType::f32 || !is_numpy_dtype(port.dtype));
  const Tensor values = flatten(given);
  const Tensor is_changed = changed_elements(values, flatten(converted), may_round);
  const int64_t first = argmax(is_changed).to_vector<int64_t>().front();
  if (is_changed.select(0, first).to_vector<std::uint8_t>().front() == 0) return;
  const Tensor value = values.select(0, first);
  const bool is_signed_integer = !is_floating(given.dtype()) && !is_unsigned(given.dtype());
  fail("the model takes {}, but this is {}, and its element {} is {}, which {} can't hold", port, given.dtype(), first,
       is_signed_integer ? formatted("{}", value.to_vector<int64_t>().front())
                         : formatted("{}", value.to_vector<double>().front()),
       port.dtype);
}

/// The names under which `numpy.load` gives the arrays. An archive tool may have added files of its own.
std::vector<std::string> arrays_in(const ZipArchive& archive) {
  std::vector<std::string> names;
  for (const std::string& entry : archive.names()) {
    if (entry.ends_with(array_suffix) && !entry.starts_with("__MACOSX/"))
      names.push_back(entry.substr(0, entry.size() - array_suffix.size()));
  }
  return names;
}

FileInputs read_archive(const InputFile& file, const std::vector<Port>& ports, const Port* only_input) {
  const ZipArchive archive{file};
  const std::vector<std::string> arrays = arrays_in(archive);
  FileInputs inputs;
  for (const std::string& array : arrays) {
    const auto named = std::ranges::find(ports, array, &Port::name);
    const Port* const unnamed = arrays.size() == 1 ? only_input : nullptr;
    const Port* const port = named == ports.end() ? unnamed : &*named;
    if (port == nullptr) {
      inputs.unused.push_back(array);
      continue;
    }
    try {
      add_input(parse_npy(archive.read(array + std::string{array_suffix})), *port, inputs);
    } catch (const InvalidArgument& error) {
      fail("array {}: {}", in_quotes(array), error.what());
    }
  }
  if (arrays.empty()) fail("it holds no array, so it may be a PyTorch checkpoint or another zip archive");
  if (inputs.tensors.empty()) {
    fail("it has the arrays {}, but the model takes {}. Name the arrays, as in numpy.savez(file, NAME=array)",
         escaped(joined(arrays)), joined(ports, "; "));
  }
  return inputs;
}

FileInputs read_file(const std::filesystem::path& path, const std::vector<Port>& ports, const Port* only_input) {
  const InputFile file{path};
  try {
    if (ZipArchive::is_one(file)) return read_archive(file, ports, only_input);
    const Tensor array = parse_npy(file);
    if (only_input == nullptr)
      fail("it is one array, so give it as NAME=FILE. The model takes {}", joined(ports, "; "));
    FileInputs inputs;
    add_input(array, *only_input, inputs);
    return inputs;
  } catch (const InvalidArgument& error) {
    fail("{}: {}", in_quotes(path.string()), error.what());
  }
}

}  // namespace

FileInputs read_input(const std::filesystem::path& path, const Port& port) { return read_file(path, {port}, &port); }

FileInputs read_inputs(const std::filesystem::path& path, const std::vector<Port>& ports) {
  const bool needs_one = std::ranges::count(ports, false, &Port::is_optional) == 1;
  return read_file(path, ports, needs_one ? &*std::ranges::find(ports, false, &Port::is_optional) : nullptr);
}

}  // namespace baton::cli
