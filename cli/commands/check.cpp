#include "check/cases.hpp"
#include "common.hpp"
#include "core/mutex.hpp"
#include "core/parallel.hpp"
#include "core/table.hpp"
#include "routing/routes.hpp"
#include "runtime/device_state.hpp"
#include "runtime/internal.hpp"

namespace baton::cli {
namespace {

struct Score {
  int passed = 0;
  int failed = 0;
};

Json check_device(const Device& device, const std::vector<Case>& all, bool prints) {
  if (prints) print("{} ({}): {}\n", device, device.hardware(), counted(std::ssize(all), "case", "cases"));
  std::vector<std::vector<Outcome>> outcomes(all.size());
  Mutex mutex;
  int done = 0;
  // A GPU's check compiles thousands of kernels, so it reports as it goes.
  const bool shows_progress = prints && !Internal::state(device).is_host();
  const auto check_one = [&](int i) {
    outcomes[i] = check_case(Internal::state(device).backend(), all[i]);
    const std::scoped_lock lock{mutex};
    for (const auto& [route, failure] : outcomes[i]) {
      if (prints && !failure.empty()) print("  FAILED {} by {}: {}\n", all[i].name, route, failure);
    }
    if (shows_progress) draw_progress_bar(++done, std::ssize(all), "cases");
  };
  // A GPU's cases run in parallel, since most of their time is compiling. The CPU's run one at a time, so that each is
  // checked with the whole thread pool.
  if (Internal::state(device).is_host()) {
    for (int i = 0; i < std::ssize(all); ++i) check_one(i);
  } else {
    run_in_parallel(static_cast<int>(all.size()), check_one);
  }

  std::map<std::string, Score> scores;
  Json failures = Json::array();
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (const auto& [route, failure] : outcomes[i]) {
      Score& score = scores[std::string{family_of(route)}];
      ++(failure.empty() ? score.passed : score.failed);
      if (!failure.empty()) failures.push_back({{"case", all[i].name}, {"route", route}, {"failure", failure}});
    }
  }
  Json families = Json::object();
  std::vector<Row> rows;
  for (const auto& [family, score] : scores) {
    families[family] = {{"passed", score.passed}, {"failed", score.failed}};
    rows.push_back({family, formatted("{} passed", score.passed), formatted("{} failed", score.failed)});
  }
  if (prints) print("{}", format_table(rows, "lrr"));
  return {{"device", device.id()}, {"cases", all.size()}, {"families", families}, {"failures", failures}};
}

}  // namespace

int check(const Request& request) {
  std::vector<Case> all = request.random_cases == 0 ? standard_cases() : std::vector<Case>{};
  for (std::uint64_t i = 0; i < request.random_cases; ++i) all.push_back(random_case(request.seed + i));
  std::erase_if(all, [&](const Case& one) { return one.name.find(request.only) == std::string::npos; });
  if (all.empty()) fail("no case's name holds {}", in_quotes(request.only));
  Json reports = Json::array();
  std::size_t failures = 0;
  for (const Device& device : request.device.empty() ? devices() : std::vector{Device{request.device}}) {
    reports.push_back(check_device(device, all, !request.json));
    failures += reports.back()["failures"].size();
  }
  if (request.json) {
    print_json({{"passed", failures == 0}, {"devices", reports}});
  } else {
    failures == 0 ? print("Every route agrees with the reference.\n")
                  : print("{} failed.\n", counted(failures, "check", "checks"));
  }
  return failures == 0 ? 0 : 1;
}

}  // namespace baton::cli
