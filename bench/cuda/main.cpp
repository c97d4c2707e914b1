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
#include "problem/cost.hpp"
#include "problem/slots.hpp"
#include "routing/routes.hpp"
#include "stage.hpp"
#include "workloads.hpp"

namespace baton::bench {
namespace {

// The peer is free of Baton's promises on numbers.
constexpr cuda::VendorOptions peer_options{.algorithms = 12, .keeps_promises = false};
constexpr int trial_rounds = 2;
constexpr int heat_rounds = 7;
constexpr int final_rounds = 15;
constexpr int heat_places = 3;  // For each side.
constexpr double hopeless = 3;  // An own route predicted this much slower than the best gets no trial.
constexpr double max_error = 1e-2;

enum class Side { peer, own, vendor };

struct Entrant {
  Route route;
  Side side;
  Prepared prepared;
  std::unique_ptr<Replay> replay;
  std::vector<double> times;

  void run_lap(Stage& stage) try { times.push_back(stage.seconds(*replay)); } catch (const DeviceError& error) {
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

std::vector<Entrant> entrants_for(const Backend& backend, const Problem& problem, bool routed) {
  Offers peers;
  cuda::Context& context = *cuda::Context::all().front();
  cuda::cublaslt_library.offer(context, problem, peers, peer_options);
  cuda::cudnn_library.offer(context, problem, peers, peer_options);
  // Where no library takes the whole problem, the peer is its product and then a Map.
  const bool has_peers = !peers.routes.empty();
  std::vector<Entrant> entrants;
  entrants.reserve(peers.routes.size());
  for (Route& route : peers.routes) entrants.push_back({std::move(route), Side::peer});
  std::vector<Route> routes = routes_for(backend, problem).routes;
  const double limit = routes.front().predicted_seconds * hopeless;
  for (Route& route : routes) {
    if (!route.vendor && route.predicted_seconds > limit) continue;
    const Side side = !route.vendor ? Side::own : has_peers ? Side::vendor : Side::peer;
    if (routed || side != Side::vendor) entrants.push_back({std::move(route), side});
  }
  return entrants;
}

/// Drops the vendors' suggestions that turn out not to exist.
void prepare_all(std::vector<std::vector<Entrant>>& fields) {
  std::vector<Entrant*> all;
  for (std::vector<Entrant>& field : fields) {
    for (Entrant& entrant : field) all.push_back(&entrant);
  }
  run_in_parallel(static_cast<int>(all.size()), [&](int number) {
    try {
      all[number]->prepared = all[number]->route.prepare();
    } catch (const Unsupported&) {
      if (!all[number]->route.vendor) throw;
    }
  });
  for (std::vector<Entrant>& field : fields)
    std::erase_if(field, [](const Entrant& one) { return !one.prepared.launcher; });
}

/// Under load the GPU's clock falls and swings, so no runner always follows the same other. Sorts them by their times.
void run_rounds(Stage& stage, std::vector<Entrant*>& runners, int rounds) {
  std::mt19937 random{std::random_device{}()};
  for (Entrant* runner : runners) runner->times.clear();
  for (int round = 0; round < rounds; ++round) {
    std::ranges::shuffle(runners, random);
    for (Entrant* runner : runners) runner->run_lap(stage);
  }
  std::ranges::sort(runners, {}, &Entrant::median);
}

template <class Accept>
Entrant* first_of(const std::vector<Entrant*>& runners, const Accept& accept) {
  const auto found = std::ranges::find_if(runners, accept, &Entrant::side);
  if (found == runners.end()) fail<Unsupported>("the peer has no algorithm for it");
  return *found;
}

nlohmann::json times_of(const std::vector<Entrant*>& runners) {
  nlohmann::json times;
  for (const Entrant* one : runners)
    times.push_back({one->route.name, one->side == Side::peer, one->median(), one->route.predicted_seconds});
  return times;
}

nlohmann::json race(Arena& arena, const Workload& workload, std::vector<Entrant> entrants) {
  int64_t workspace = 0;
  for (const Entrant& entrant : entrants) workspace = std::max(workspace, entrant.prepared.workspace_bytes);
  Stage stage{arena, workload.problem, workspace};
  std::vector<Entrant*> runners(entrants.size());
  std::ranges::transform(entrants, runners.begin(), [](Entrant& entrant) { return &entrant; });
  const auto is_peer = [](Side side) { return side == Side::peer; };
  stage.trust(first_of(runners, is_peer)->prepared);
  for (Entrant& entrant : entrants) {
    const double error = stage.error_of(entrant.prepared);
    if (!(error < max_error)) fail<Error>("{} differs from the peer by {}", entrant.route.name, error);
    entrant.replay = stage.record(entrant.prepared);
  }

  nlohmann::json row{{"class", workload.group},
                     {"shape", workload.shape},
                     {"listed", workload.is_listed},
                     {"floor", floor_seconds(workload.problem, arena.backend().description().performance)}};
  run_rounds(stage, runners, trial_rounds);
  row["trials"] = times_of(runners);
  std::map<Side, int> places;
  std::vector<Entrant*> heat;
  for (Entrant* runner : runners) {
    if (places[runner->side]++ < heat_places) heat.push_back(runner);
  }
  run_rounds(stage, heat, heat_rounds);
  row["heat"] = times_of(heat);

  Entrant& untuned = *std::ranges::min_element(entrants, {}, [&](const Entrant& one) {
    return is_peer(one.side) || one.route.specialised ? 1.0 : one.route.predicted_seconds;
  });
  const std::map<std::string, Entrant*> finalists{{"peer", first_of(heat, is_peer)},
                                                  {"own", first_of(heat, [](Side side) { return side == Side::own; })},
                                                  {"routed", first_of(heat, std::not_fn(is_peer))},
                                                  {"untuned", &untuned}};
  runners.clear();
  for (const auto& [role, entrant] : finalists) {
    if (std::ranges::count(runners, entrant) == 0) runners.push_back(entrant);
  }
  run_rounds(stage, runners, final_rounds);
  for (const auto& [role, entrant] : finalists)
    row[role] = {{"route", entrant->route.name}, {"seconds", entrant->median()}};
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
  std::vector<std::vector<Entrant>> fields;
  fields.reserve(chosen.size());
  for (const Workload& workload : chosen) fields.push_back(entrants_for(backend, workload.problem, options.routed));
  prepare_all(fields);

  Arena arena{backend};
  nlohmann::json report{{"hardware", backend.description().hardware}};
  for (const LibraryStatus& library : backend.libraries()) report["libraries"][library.name] = library.detail;
  int status = 0;
  for (std::size_t number = 0; number < chosen.size(); ++number) {
    try {
      report["rows"].push_back(race(arena, chosen[number], std::move(fields[number])));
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
