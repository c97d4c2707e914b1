#include "metal/runtime/foundation.hpp"

#include "backend/shared_library.hpp"
#include "core/text.hpp"

namespace baton::metal {

void* open_framework(const char* name, const char* symbol) {
  const SharedLibrary library{std::array{formatted("/System/Library/Frameworks/{0}.framework/{0}", name)}};
  if (symbol == nullptr) return nullptr;
  void* address = library.find(symbol);
  if (address == nullptr) fail<DeviceError>("{} lacks {}", name, symbol);
  return address;
}

Id ns_string(const std::string& text) {
  Id string = api::string_from_utf8(text.c_str());
  if (string == nullptr) fail("Metal takes UTF-8, but got {}", in_quotes(text.substr(0, 80)));
  return string;
}

Id ns_numbers(const Dims& numbers) {
  std::array<Id, max_rank> objects{};
  std::ranges::transform(numbers, objects.begin(), [](Int number) { return api::number_from_integer(number); });
  return api::array_from_objects(objects.data(), numbers.size());
}

std::string text_of(Id string) { return string == nullptr ? "" : api::utf8(string); }

std::vector<Id> items_of(Id array) {
  std::vector<Id> items(array == nullptr ? 0 : api::array_count(array));
  for (Uint i = 0; i < items.size(); ++i) items[i] = api::array_item(array, i);
  return items;
}

std::string reason_of(Id error) { return error == nullptr ? "Metal gave no reason" : text_of(api::error_text(error)); }

bool is_macos_at_least(int major) { return api::system_is_at_least(api::process_info(), {major}); }

std::string macos_version() { return text_of(api::system_version_text(api::process_info())); }

}  // namespace baton::metal
