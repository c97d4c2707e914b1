#include "onnx/attribute_check.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/tensor_data.hpp"

namespace baton::onnx {
namespace {

std::vector<std::string_view> split_at(char separator, std::string_view text) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1)
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  return parts;
}

/// `accepted` is the part of the attribute's entry after "=". A value of the wrong type is left to the operator.
std::optional<std::string> refused_value(const Attribute& given, std::string_view accepted) {
  if (!given.text && given.integers.size() != 1) return std::nullopt;
  const std::string value = given.text ? *given.text : std::to_string(given.integers.front());
  const std::vector<std::string_view> values = split_at('|', accepted);
  if (std::ranges::count(values, value) > 0) return std::nullopt;
  return formatted("{} (it takes {})", given.text ? in_quotes(value) : value, joined(values));
}

/// What no list of values can express.
std::optional<std::string> refused_form(const Node& node) {
  Builder unused;
  const Call call{unused, node, 0, {}};
  try {
    for (const char* name : {"to", "dtype", "output_datatype", "output_dtype", "stash_type"}) {
      if (call.integer(name, 0) != 0) dtype_from_code(call.integer(name));
    }
  } catch (const Unsupported& error) {
    return error.what();
  }
  const std::size_t axes = call.integers("kernel_shape").value_or(std::vector<int64_t>{}).size();
  const bool is_planar = node.op_type == "ConvInteger" || node.op_type == "QLinearConv";
  if (axes > (is_planar ? 2 : 3) && node.op_type != "MaxUnpool") return formatted("a window over {} axes", axes);
  // ONNX's test suite counts the part of the last window that hangs over the padding, and ONNX Runtime does not.
  if (axes == 3 && call.flag("ceil_mode") && call.flag("count_include_pad"))
    return "ceil_mode with count_include_pad for a window over 3 axes";
  if (call.flag("antialias") && call.text("coordinate_transformation_mode", "") == "tf_crop_and_resize")
    return "antialias with tf_crop_and_resize";
  return std::nullopt;
}

}  // namespace

std::vector<std::string> refused_attributes(const Node& node) {
  std::vector<std::string> refused;
  if (node.attributes.empty()) return refused;
  const std::vector<std::string_view> entries = split_at(' ', find_operator(node.qualified_type())->attributes);
  const auto name_in = [](std::string_view entry) { return entry.substr(0, entry.find('=')); };
  for (const auto& [name, attribute] : node.attributes) {
    const auto entry = std::ranges::find(entries, name, name_in);
    if (entry == entries.end()) {
      refused.push_back(formatted("attribute {} of {}", in_quotes(name), node.op_type));
    } else if (entry->size() > name.size() && attribute.reference.empty()) {
      if (const auto value = refused_value(attribute, entry->substr(name.size() + 1)))
        refused.push_back(formatted("{}'s {} = {}", node.op_type, name, *value));
    }
  }
  if (const auto form = node.has_references() ? std::nullopt : refused_form(node))
    refused.push_back(formatted("{} in {}", *form, node.op_type));
  return refused;
}

}  // namespace baton::onnx
