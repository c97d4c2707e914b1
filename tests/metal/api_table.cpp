// Prints the back end's table as JSON, with each C++ type in Objective-C's encoding.
#include <iostream>
#include <nlohmann/json.hpp>

#include "metal/runtime/api.hpp"

namespace baton::metal {
namespace {

template <class T>
constexpr const char* code = nullptr;
// clang-format off
template <> constexpr const char* code<void> = "v";
template <> constexpr const char* code<bool> = "Z";
template <> constexpr const char* code<std::uint8_t> = "C";
template <> constexpr const char* code<MpsType> = "I";
template <> constexpr const char* code<Int> = "q";
template <> constexpr const char* code<Uint> = "Q";
template <> constexpr const char* code<double> = "d";
template <> constexpr const char* code<Id> = "@";
template <> constexpr const char* code<Ref> = "@";
template <> constexpr const char* code<Id*> = "^@";
template <> constexpr const char* code<const Id*> = "^@";
template <> constexpr const char* code<void*> = "^v";
template <> constexpr const char* code<const void*> = "^v";
template <> constexpr const char* code<const char*> = "^c";
template <> constexpr const char* code<NoBlock> = "@?";
// clang-format on

template <class T>
std::string encoding() {
  if constexpr (std::is_same_v<T, Size> || std::is_same_v<T, Version>) {
    const auto [first, second, third] = T{};
    return "{" + encoding<std::decay_t<decltype(first)>>() + encoding<std::decay_t<decltype(second)>>() +
           encoding<std::decay_t<decltype(third)>>() + "}";
  } else if constexpr (std::is_same_v<T, Range>) {
    const auto [first, second] = T{};
    return "{" + encoding<std::decay_t<decltype(first)>>() + encoding<std::decay_t<decltype(second)>>() + "}";
  } else {
    static_assert(code<T> != nullptr, "this type has no encoding yet");
    return code<T>;
  }
}

template <class Result, class... Parameters>
nlohmann::json describe(nlohmann::json entry, Result (* /*signature*/)(Parameters...)) {
  entry["result"] = encoding<Result>();
  entry["parameters"] = std::vector<std::string>{encoding<Parameters>()...};
  entry["owned"] = std::is_same_v<Result, Ref>;
  return entry;
}

nlohmann::json table() {
  nlohmann::json entries;
#define CALL(Kind, ours, receiver, selector, since, ...)                                                      \
  entries.push_back(describe({{"kind", #Kind}, {"receiver", receiver}, {"name", selector}, {"since", since}}, \
                             std::add_pointer_t<__VA_ARGS__>{}));
#define FUNCTION(ours, framework, symbol, ...)                                                                 \
  entries.push_back(describe({{"kind", "Function"}, {"receiver", framework}, {"name", symbol}, {"since", 13}}, \
                             std::add_pointer_t<__VA_ARGS__>{}));
#define CONSTANT(Type, ours, name, value) \
  entries.push_back({{"kind", "Constant"}, {"name", name}, {"value", api::ours}, {"result", encoding<Type>()}});
#include "metal/runtime/api.inc"
  return entries;
}

}  // namespace
}  // namespace baton::metal

int main() { std::cout << baton::metal::table() << '\n'; }  // NOLINT(bugprone-exception-escape)
