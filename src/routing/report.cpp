// Explanations and metrics as text.
#include "baton/routing.hpp"
#include "core/json.hpp"
#include "core/names.hpp"
#include "core/table.hpp"

namespace baton {
namespace {

constexpr std::array<std::string_view, 3> tuning_names{"auto", "measure", "off"};

Json json_of(const Tally& tally) {
  return {{"calls", tally.calls},
          {"total_microseconds", tally.total_microseconds},
          {"mean_microseconds", tally.mean_microseconds()}};
}

Json json_of(const std::map<std::string, Tally>& tallies) {
  Json json = Json::object();
  for (const auto& [name, tally] : tallies) json[name] = json_of(tally);
  return json;
}

}  // namespace

std::string_view to_string(Tuning tuning) { return tuning_names.at(static_cast<int>(tuning)); }

Tuning parse_tuning(std::string_view name) { return parse_name<Tuning>("tuning", name, tuning_names); }

std::string to_string(const Explanation& explanation) {
  std::vector<Row> candidates;
  candidates.reserve(explanation.candidates.size());
  for (const Candidate& candidate : explanation.candidates) {
    candidates.push_back({candidate.name == explanation.chosen ? "*" : "", candidate.name,
                          candidate.vendor ? "vendor" : "own", format_seconds(candidate.microseconds / 1e6),
                          candidate.measured ? "measured" : "predicted"});
  }
  std::vector<Row> refusals;
  refusals.reserve(explanation.refused.size());
  for (const Refused& refused : explanation.refused) refusals.push_back({"-", refused.name, refused.reason});
  return formatted("{} on {}, floor {}\n{}{}", explanation.problem, explanation.device,
                   format_seconds(explanation.floor_microseconds / 1e6), format_table(candidates, "lllrl"),
                   format_table(refusals, "lll"));
}

std::string to_json(const Explanation& explanation) {
  Json candidates = Json::array();
  for (const auto& [name, vendor, microseconds, measured] : explanation.candidates) {
    candidates.push_back({{"name", name}, {"vendor", vendor}, {"microseconds", microseconds}, {"measured", measured}});
  }
  Json refused = Json::array();
  for (const auto& [name, reason] : explanation.refused) refused.push_back({{"name", name}, {"reason", reason}});
  return json_text({{"problem", explanation.problem},
                    {"device", explanation.device},
                    {"chosen", explanation.chosen},
                    {"floor_microseconds", explanation.floor_microseconds},
                    {"candidates", candidates},
                    {"refused", refused}});
}

std::string to_json(const Metrics& metrics) {
  return json_text({{"by_op", json_of(metrics.by_op)},
                    {"by_route", json_of(metrics.by_route)},
                    {"vendor", json_of(metrics.vendor)},
                    {"own", json_of(metrics.own)},
                    {"cpu", json_of(metrics.cpu)}});
}

}  // namespace baton
