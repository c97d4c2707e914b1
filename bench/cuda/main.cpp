// Times Baton's own matmul and convolution kernels beside cuBLASLt and cuDNN. docs/performance.md gives the method.
#include <CLI/CLI.hpp>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <regex>

#include "core/parallel.hpp"
#include "core/text.hpp"
#include "cuda/cuda.hpp"
#include "cuda/vendor/vendor.hpp"
#include "fixture.hpp"
#include "problem/cost.hpp"
#include "problem/slots.hpp"
#include "routing/routes.hpp"
#include "workloads.hpp"

namespace baton::bench {
namespace {

// The peer may use algorithms that Baton's strict numerics would rule out.
constexpr cuda::VendorOptions peer_options{.algorithms = 12, .has_strict_numerics = false};
constexpr int trial_rounds = 2;
constexpr int shortlist_rounds = 7;
constexpr int final_rounds = 15;
constexpr int shortlist_size = 3;  // For each of the peer, own and vendor routes.
constexpr double hopeless = 3;     // An own route predicted this much slower than the best gets no trial.
constexpr double max_error = 1e-2;

enum class RouteOrigin { peer, own, vendor };

struct TimedRoute {
  Route route;
  RouteOrigin side;
  Prepared prepared;
  std::unique_ptr<Replay> replay;
  std::vector<double> times;

  void time_once(Fixture& fixture) try { times.push_back(fixture.seconds(*replay)); } catch (const DeviceError& error) {
    fail<DeviceError>("{}: {}", route.name, error.what());
  }

  double median() const {
    std::vector<double> sorted = times;
    std::ranges::sort(sorted);
    return sorted[(sorted.size() - 1) / 2];
  }
};

struct Options {
  WorkloadOptions workloads{.folder = "bench/workloads"};
  std::string filter;
  std::string json;
  bool routed = true;
};

std::vector<TimedRoute> routes_to_time(const Backend& backend, const Problem& problem, bool routed) {
  Offers peers;
  cuda::Context& context = *cuda::Context::all().front();
  cuda::cublaslt_library.offer(context, problem, peers, peer_options);
  cuda::cudnn_library.offer(context, problem, peers, peer_options);
  // Where no library takes the whole problem, the peer is its product and then a Map.
  const bool has_peers = !peers.routes.empty();
  std::vector<TimedRoute> all_timed;
  all_timed.reserve(peers.routes.size());
  for (Route& route : peers.routes) all_timed.push_back({std::move(route), RouteOrigin::peer});
  std::vector<Route> routes = routes_for(backend, problem).routes;
  const double limit = routes.front().predicted_seconds * hopeless;
  for (Route& route : routes) {
    if (!route.vendor && route.predicted_seconds > limit) continue;
    const RouteOrigin side = !route.vendor ? RouteOrigin::own : has_peers ? RouteOrigin::vendor : RouteOrigin::peer;
    if (routed || side != RouteOrigin::vendor) all_timed.push_back({std::move(route), side});
  }
  return all_timed;
}

/// Drops the vendors' suggestions that turn out not to exist.
void prepare_all(std::vector<std::vector<TimedRoute>>& by_workload) {
  std::vector<TimedRoute*> all;
  for (std::vector<TimedRoute>& routes : by_workload) {
    for (TimedRoute& timed : routes) all.push_back(&timed);
  }
  run_in_parallel(static_cast<int>(all.size()), [&](int number) {
    try {
      all[number]->prepared = all[number]->route.prepare();
    } catch (const Unsupported&) {
      if (!all[number]->route.vendor) throw;
    }
  });
  for (std::vector<TimedRoute>& routes : by_workload)
    std::erase_if(routes, [](const TimedRoute& one) { return !one.prepared.launcher; });
}

/// Times the routes in a new random order each round, since the GPU's clock throttles and varies under load. Then sorts
/// them by median time.
void run_rounds(Fixture& fixture, std::vector<TimedRoute*>& selected, int rounds) {
  std::mt19937 random{std::random_device{}()};
  for (TimedRoute* one : selected) one->times.clear();
  for (int round = 0; round < rounds; ++round) {
    std::ranges::shuffle(selected, random);
    for (TimedRoute* one : selected) one->time_once(fixture);
  }
  std::ranges::sort(selected, {}, &TimedRoute::median);
}

template <class Accept>
TimedRoute* first_of(const std::vector<TimedRoute*>& selected, const Accept& accept) {
  const auto found = std::ranges::find_if(selected, accept, &TimedRoute::side);
  if (found == selected.end()) fail<Unsupported>("the peer has no algorithm for it");
  return *found;
}

nlohmann::json times_of(const std::vector<TimedRoute*>& selected) {
  nlohmann::json times;
  for (const TimedRoute* one : selected)
    times.push_back({one->route.name, one->side == RouteOrigin::peer, one->median(), one->route.predicted_seconds});
  return times;
}

nlohmann::json measure(Arena& arena, const Workload& workload, std::vector<TimedRoute> all_timed) {
  int64_t workspace = 0;
  for (const TimedRoute& timed : all_timed) workspace = std::max(workspace, timed.prepared.workspace_bytes);
  Fixture fixture{arena, workload.problem, workspace};
  std::vector<TimedRoute*> selected(all_timed.size());
  std::ranges::transform(all_timed, selected.begin(), [](TimedRoute& timed) { return &timed; });
  const auto is_peer = [](RouteOrigin side) { return side == RouteOrigin::peer; };
  fixture.trust(first_of(selected, is_peer)->prepared);
  for (TimedRoute& timed : all_timed) {
    const double error = fixture.error_of(timed.prepared);
    if (!(error < max_error)) fail<Error>("{} differs from the peer by {}", timed.route.name, error);
    timed.replay = fixture.record(timed.prepared);
  }

  nlohmann::json row{{"class", workload.group},
                     {"shape", workload.shape},
                     {"listed", workload.is_listed},
                     {"floor", floor_seconds(workload.problem, arena.backend().description().performance)}};
  run_rounds(fixture, selected, trial_rounds);
  row["trials"] = times_of(selected);
  std::map<RouteOrigin, int> places;
  std::vector<TimedRoute*> shortlist;
  for (TimedRoute* one : selected) {
    if (places[one->side]++ < shortlist_size) shortlist.push_back(one);
  }
  run_rounds(fixture, shortlist, shortlist_rounds);
  row["shortlist"] = times_of(shortlist);

  TimedRoute& untuned = *std::ranges::min_element(all_timed, {}, [&](const TimedRoute& one) {
    return is_peer(one.side) || one.route.specialised ? 1.0 : one.route.predicted_seconds;
  });
  const std::map<std::string, TimedRoute*> finalists{
      {"peer", first_of(shortlist, is_peer)},
      {"own", first_of(shortlist, [](RouteOrigin side) { return side == RouteOrigin::own; })},
      {"routed", first_of(shortlist, std::not_fn(is_peer))},
      {"untuned", &untuned}};
  selected.clear();
  for (const auto& [role, timed] : finalists) {
    if (std::ranges::count(selected, timed) == 0) selected.push_back(timed);
  }
  run_rounds(fixture, selected, final_rounds);
  for (const auto& [role, timed] : finalists) row[role] = {{"route", timed->route.name}, {"seconds", timed->median()}};
  return row;
}

std::string line_of(const nlohmann::json& row) {
  const auto microseconds = [&](const char* role) { return row[role]["seconds"].get<double>() * 1e6; };
  return formatted("{:15} {:28} peer {:8.2f}  own {:8.2f}  {:5.2f}x  {}", row["class"].get<std::string>(),
                   row["shape"].get<std::string>(), microseconds("peer"), microseconds("own"),
                   microseconds("peer") / microseconds("own"), row["own"]["route"].get<std::string>());
}

int run(const Options& options) {
  const Discovery found = cuda::discover();
  if (found.devices.empty()) throw DeviceError{found.why_none};
  Backend& backend = *found.devices.front();

  std::vector<Workload> chosen = workloads(options.workloads);
  const std::regex filter{options.filter};
  std::erase_if(chosen, [&](const Workload& one) { return !std::regex_search(one.group + " " + one.shape, filter); });
  std::vector<std::vector<TimedRoute>> by_workload;
  by_workload.reserve(chosen.size());
  for (const Workload& workload : chosen)
    by_workload.push_back(routes_to_time(backend, workload.problem, options.routed));
  prepare_all(by_workload);

  Arena arena{backend};
  nlohmann::json report{{"hardware", backend.description().hardware}};
  for (const LibraryStatus& library : backend.libraries()) report["libraries"][library.name] = library.detail;
  int status = 0;
  for (std::size_t number = 0; number < chosen.size(); ++number) {
    try {
      report["rows"].push_back(measure(arena, chosen[number], std::move(by_workload[number])));
      std::cout << line_of(report["rows"].back()) << '\n' << std::flush;
    } catch (const Error& error) {
      std::cerr << chosen[number].group << " " << chosen[number].shape << ": " << error.what() << '\n';
      status = 1;
    }
    if (!options.json.empty()) std::ofstream{options.json} << report << '\n';
  }
  return status;
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) try {
  baton::bench::Options options;
  CLI::App app{"Times Baton's CUDA kernels beside cuBLASLt and cuDNN"};
  app.add_option("--filter", options.filter, "A regular expression that a row's class and shape must match");
  app.add_option("--json", options.json, "Where to write every figure");
  app.add_option("--workloads", options.workloads.folder, "The folder with the listed shapes");
  app.add_option("--seed", options.workloads.seed, "For the shapes drawn at random");
  app.add_flag("!--no-listed", options.workloads.listed, "Leave out the listed shapes");
  app.add_flag("!--no-drawn", options.workloads.drawn, "Leave out the drawn shapes");
  app.add_flag("!--no-routed", options.routed, "Leave out Baton's own use of the libraries");
  app.add_flag("!--changing-weights", options.workloads.constant_weights, "Don't tell Baton that weights are constant");
  app.add_flag("!--weights-by-rows", options.workloads.transpose_b, "Lay a product's weights out as [k, n]");
  CLI11_PARSE(app, argc, argv);
  return baton::bench::run(options);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
