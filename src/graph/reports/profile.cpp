// A profile as text for a terminal, and as a trace.
#include <algorithm>
#include <map>
#include <span>

#include "baton/graph_reports.hpp"
#include "core/json.hpp"
#include "core/table.hpp"
#include "core/text.hpp"

namespace baton {
namespace {

constexpr std::size_t most_listed_steps = 15;
constexpr std::size_t label_width = 54;  // With the numbers, a line has at most 80 columns.
constexpr std::size_t route_width = 36;

struct Total {
  void add(const StepTime& step) {
    ++steps;
    microseconds += step.microseconds;
    floor_microseconds += step.floor_microseconds;
  }

  int steps = 0;
  double microseconds = 0;
  double floor_microseconds = 0;
};

std::string start_of(const std::string& text, std::size_t width) {
  return text.size() <= width ? text : text.substr(0, width - 3) + "...";
}

/// Exporters' names are paths, which differ at their ends.
std::string end_of(const std::string& text, std::size_t width) {
  if (text.size() <= width) return text;
  std::size_t first = text.size() - (width - 3);
  while (first < text.size() && (text[first] & 0xc0) == 0x80) ++first;  // Never start within a UTF-8 character.
  return "..." + text.substr(first);
}

/// The op that a step is counted under: the costliest kind among those fused into it, or else the first.
std::string main_op(const StepTime& step) {
  for (const std::string_view kind : {"attention", "conv", "matmul", "linear", "norm", "softmax", "pool"}) {
    const auto is_of_kind = [&](const std::string& op) { return op.find(kind) != std::string::npos; };
    if (const auto op = std::ranges::find_if(step.ops, is_of_kind); op != step.ops.end()) return *op;
  }
  return step.ops.empty() ? "" : step.ops.front();
}

Row row_of(const Total& part, const Total& whole, const std::string& label) {
  return {format_seconds(part.microseconds / 1e6),
          formatted("{:.1f}%", whole.microseconds > 0 ? 100 * part.microseconds / whole.microseconds : 0),
          format_seconds(part.floor_microseconds / 1e6), label};
}

/// A step takes two lines, since names, ops and routes are all long.
std::string table_of_steps(std::vector<StepTime> steps, const Total& whole) {
  std::ranges::stable_sort(steps, std::greater{}, &StepTime::microseconds);
  const std::size_t listed = std::min(steps.size(), most_listed_steps);
  std::vector<Row> rows{{"time", "share", "floor", "step, and below it its route and its ops"}};
  for (const StepTime& step : std::span{steps}.first(listed)) {
    rows.push_back(
        row_of({1, step.microseconds, step.floor_microseconds}, whole, end_of(escaped(step.name), label_width)));
    const std::string how = formatted("  {}  {}", start_of(step.route, route_width), joined(step.ops, "+"));
    rows.push_back({"", "", "", start_of(how, label_width)});
  }
  Total others;
  for (const StepTime& step : std::span{steps}.subspan(listed)) others.add(step);
  if (others.steps > 0) rows.push_back(row_of(others, whole, formatted("{} more", others.steps)));
  return format_table(rows, "rrrl", "");
}

std::string table_of_ops(const std::vector<StepTime>& steps, const Total& whole) {
  std::map<std::string, Total> by_op;
  for (const StepTime& step : steps) by_op[main_op(step)].add(step);
  std::vector<std::pair<std::string, Total>> totals{by_op.begin(), by_op.end()};
  std::ranges::stable_sort(totals, std::greater{}, [](const auto& entry) { return entry.second.microseconds; });
  totals.emplace_back("all", whole);
  std::vector<Row> rows{{"time", "share", "floor", "steps", "op"}};
  for (const auto& [op, total] : totals) {
    rows.push_back(row_of(total, whole, std::to_string(total.steps)));
    rows.back().push_back(start_of(op, route_width));
  }
  return format_table(rows, "rrrrl", "");
}

}  // namespace

std::string to_string(const GraphProfile& profile) {
  Total whole;
  for (const StepTime& step : profile.steps) whole.add(step);
  return table_of_steps(profile.steps, whole) + "\n" + table_of_ops(profile.steps, whole);
}

std::string to_chrome_trace(const GraphProfile& profile) {
  Json events = Json::array();
  double start = 0;
  for (const auto& [name, ops, route, microseconds, floor] : profile.steps) {
    events.push_back({{"name", name},
                      {"cat", joined(ops, "+")},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", microseconds},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", {{"route", route}, {"floor_microseconds", floor}}}});
    start += microseconds;
  }
  return json_text({{"traceEvents", events}});
}

}  // namespace baton
