#include "core/text.hpp"

#include <fmt/format.h>

#include <array>

namespace baton {

std::string format_erased(fmt::string_view pattern, fmt::format_args values) { return fmt::vformat(pattern, values); }

std::string in_quotes(std::string_view text) { return fmt::format("{:?}", text); }

std::string escaped(std::string_view text) {
  const std::string with_quotes = in_quotes(text);
  return with_quotes.substr(1, with_quotes.size() - 2);
}

namespace {

std::string with_unit(double value, double step, std::span<const std::string_view> units) {
  std::size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= step;
  return value >= 999.5 ? formatted("{:.0f} {}", value, units[unit]) : formatted("{:.3g} {}", value, units[unit]);
}

}  // namespace

std::string format_seconds(double seconds) {
  static constexpr std::array<std::string_view, 4> units{"ns", "µs", "ms", "s"};
  return with_unit(seconds * 1e9, 1000, units);
}

std::string format_bytes(std::int64_t bytes) {
  static constexpr std::array<std::string_view, 5> units{"B", "KiB", "MiB", "GiB", "TiB"};
  return with_unit(static_cast<double>(bytes), 1024, units);
}

}  // namespace baton
