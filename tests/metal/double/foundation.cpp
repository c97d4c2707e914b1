// Strings, numbers, collections, errors and the system's version.
#include "metal/double/objects.hpp"

namespace baton::metal::imitation {
namespace {

struct ProcessInfo : Object {};

}  // namespace

Id make_string(std::string text) {
  auto& string = temporary<String>();
  string.text = std::move(text);
  return &string;
}

Id make_failure(Int code, std::string text) {
  auto& failure = temporary<Failure>();
  failure.code = code;
  failure.text = std::move(text);
  return &failure;
}

void implement_foundation() {
  implement(api::string_from_utf8, [](const char* text) {
    return std::string_view{text}.find('\xFF') == std::string_view::npos ? make_string(text) : nullptr;
  });
  implement<String>(api::utf8, [](String& self) { return self.text.c_str(); });
  implement(api::number_from_integer, [](Int value) {
    auto& number = temporary<Number>();
    number.value = value;
    return &number;
  });
  implement(api::array_from_objects, [](const Id* objects, Uint count) {
    auto& array = temporary<Array>();
    array.items.assign(objects, objects + count);
    return &array;
  });
  implement<Array>(api::array_count, [](Array& self) { return self.items.size(); });
  implement<Array>(api::array_item, [](Array& self, Uint index) -> Id {
    require(index < self.items.size(), "an index is past an array's end");
    return self.items[index];
  });
  implement(api::dictionary_from_objects, [](const Id* values, const Id* keys, Uint count) {
    auto& dictionary = temporary<Dictionary>();
    for (Uint i = 0; i < count; ++i) dictionary.values[&as<Object>(keys[i])] = values[i];
    return &dictionary;
  });
  implement<Failure>(api::error_code, [](Failure& self) { return self.code; });
  implement<Failure>(api::error_text, [](Failure& self) { return make_string(self.text); });
  implement(api::process_info, [] { return &temporary<ProcessInfo>(); });
  implement<ProcessInfo>(api::system_is_at_least,
                         [](ProcessInfo&, Version version) { return world().machine.macos >= version.major; });
  implement<ProcessInfo>(api::system_version_text, [](ProcessInfo&) {
    return make_string("Version " + std::to_string(world().machine.macos) + ".0 (imitation)");
  });
}

}  // namespace baton::metal::imitation
