// Compares single f32 products with the peer libraries, and the cost model's predictions with measured times.
#include <algorithm>
#include <cmath>
#include <random>

#include "core/text.hpp"
#include "peers.hpp"
#include "problem/cost.hpp"

namespace baton::bench {
namespace {

struct Shape {
  std::string_view group;
  int64_t m, n, k;
};

constexpr auto shapes = std::to_array<Shape>({
    {"tiny", 4, 4, 4},
    {"tiny", 8, 8, 8},
    {"tiny", 12, 12, 12},
    {"tiny", 16, 16, 16},
    {"tiny", 23, 23, 23},
    {"tiny", 32, 32, 32},
    {"skinny", 1, 4096, 4096},
    {"skinny", 2, 4096, 4096},
    {"skinny", 4, 4096, 4096},
    {"skinny", 8, 4096, 4096},
    {"skinny", 16, 4096, 4096},
    {"skinny", 32, 4096, 4096},
    {"medium", 48, 48, 48},
    {"medium", 64, 64, 64},
    {"medium", 100, 100, 100},
    {"medium", 128, 128, 128},
    {"medium", 256, 256, 256},
    {"medium", 200, 600, 72},
    {"medium", 56, 1000, 904},
    {"medium", 904, 56, 1000},
    {"medium", 512, 512, 512},
    {"medium", 128, 1536, 384},
    {"medium", 128, 384, 1536},
    {"medium", 1000, 1000, 1000},
    {"medium", 1024, 1024, 1024},
    {"large", 2048, 2048, 2048},
    {"large", 4096, 3072, 768},
    {"large", 4096, 4096, 4096},
    {"unaligned", 1023, 1025, 1027},
    {"unaligned", 2047, 1501, 3001},
});

Case product(const Shape& shape, bool transpose_b) {
  const Dims b = transpose_b ? Dims{shape.n, shape.k} : Dims{shape.k, shape.n};
  return cases::of("", lower::Product{.transpose_b = transpose_b},
                   {cases::dense(DType::f32, {shape.m, shape.k}), cases::dense(DType::f32, b)});
}

std::string name_of(const Shape& shape, bool transpose_b) {
  return formatted("{} {} {}x{}x{}", shape.group, transpose_b ? "NT" : "NN", shape.m, shape.n, shape.k);
}

void run_product(const Settings& settings, const Shape& shape, bool transpose_b) {
  // Skinny products are bound by memory, so their weights must not stay in the cache.
  const int64_t rotation = shape.group == "skinny" ? 6 * std::min<int64_t>(settings.machine.l3_bytes, 128 << 20) : 0;
  Workload workload{settings.backend, product(shape, transpose_b), rotation};
  const std::vector<Route> routes = workload.own_routes();
  std::vector<Candidate> candidates = workload.prepare(routes);
  for (Candidate& peer : peers_for(workload, settings.machine.threads)) candidates.push_back(std::move(peer));
  const std::vector<double> seconds = workload.check_and_time(candidates);

  const auto peers = seconds.begin() + std::ssize(routes);
  const double own = *std::min_element(seconds.begin(), peers);
  Json figures{
      {"us", rounded(own * 1e6)},
      {"gflops", rounded(cost_of(workload.problem()).product_operations / own / 1e9)},
      {"floor_us", rounded(floor_seconds(workload.problem(), settings.backend.description().performance) * 1e6)}};
  for (auto peer = routes.size(); peer < candidates.size(); ++peer)
    figures[candidates[peer].name + "_us"] = rounded(seconds[peer] * 1e6);
  if (peers != seconds.end()) figures["speedup"] = rounded(*std::min_element(peers, seconds.end()) / own);
  figures["routes"] = route_table(routes, seconds);
  report(settings, name_of(shape, transpose_b), figures);
}

}  // namespace

void run_products(const Settings& settings) {
  report(settings, "peers", peer_versions());
  for (const bool transpose_b : {false, true}) {
    for (const Shape& shape : shapes) {
      if (settings.wants(name_of(shape, transpose_b))) run_product(settings, shape, transpose_b);
    }
  }
}

void run_predictions(const Settings& settings) {
  constexpr int count = 40;
  std::mt19937 random{1};
  double log_error = 0;
  double log_regret = 0;
  for (int number = 0; number < count; ++number) {
    // Sizes grow geometrically from 4 to 4096, and each of m, n and k is scaled by a random factor from 1/4 to 4.
    const auto side = [&] {
      const double spread = number == 0 || number == count - 1 ? 0 : 4 * (random() / 0x1p32 - 0.5);
      return std::clamp<int64_t>(std::llround(std::exp2(2 + 10.0 * number / (count - 1) + spread)), 4, 4096);
    };
    const Shape shape{"prediction", side(), side(), side()};
    Workload workload{settings.backend, product(shape, number % 2 == 1), 0};
    const std::vector<Route> routes = workload.own_routes();
    const std::vector<double> seconds = workload.check_and_time(workload.prepare(routes));
    log_error += std::abs(std::log(routes.front().predicted_seconds / seconds.front()));
    log_regret += std::log(seconds.front() / std::ranges::min(seconds));
    report(settings, name_of(shape, number % 2 == 1), {{"routes", route_table(routes, seconds)}});
  }
  report(settings, "predictions",
         {{"time_error", rounded(std::exp(log_error / count))},
          {"choice_over_best", rounded(std::exp(log_regret / count))}});
}

}  // namespace baton::bench
