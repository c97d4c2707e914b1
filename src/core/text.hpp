// Formatting, and throwing with a formatted message.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "baton/dims.hpp"
#include "baton/dtype.hpp"
#include "baton/error.hpp"

namespace baton {

/// Whatever has a `to_string` in this namespace formats as that text.
template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_arithmetic_v<T> && requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <class... Values>
using Pattern = fmt::format_string<decltype(printable(std::declval<const Values&>()))...>;

/// fmt is used header-only, so this is the one place that compiles its formatter.
std::string format_erased(fmt::string_view pattern, fmt::format_args values);

template <class... Values>
std::string formatted(Pattern<Values...> pattern, const Values&... values) {
#if FMT_VERSION >= 100000
  const fmt::string_view text = pattern.get();
#else
  const fmt::string_view text = pattern;
#endif
  const auto erase = [&](const auto&... shown) { return format_erased(text, fmt::make_format_args(shown...)); };
  return erase(printable(values)...);
}

template <class Exception = InvalidArgument, class... Values>
[[noreturn]] void fail(Pattern<Values...> pattern, const Values&... values) {
  throw Exception{formatted<Values...>(pattern, values...)};
}

template <class Range>
std::string joined(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += formatted("{}", item);
    first = false;
  }
  return text;
}

inline std::string counted(std::int64_t count, std::string_view one, std::string_view several) {
  return formatted("{} {}", count, count == 1 ? one : several);
}

/// A user's text with its control characters and invalid UTF-8 escaped, so that it is safe to print on a terminal.
std::string escaped(std::string_view text);

/// As `escaped`, in double quotes, for messages.
std::string in_quotes(std::string_view text);

/// With three significant digits and a fitting unit, as "12.5 µs" and "3.2 MiB".
std::string format_seconds(double seconds);
std::string format_bytes(std::int64_t bytes);

}  // namespace baton
