//     surface_bench DEVICE choices|placement|gain|overhead|chain|tiny_nodes|building...
#include <algorithm>
#include <iostream>
#include <map>

#include "core/clock.hpp"
#include "surface.hpp"

namespace baton::bench {

std::vector<double> interleaved_seconds(const Device& device, const std::vector<Action>& actions, int rounds) {
  constexpr double burst_seconds = 1e-3;
  const auto time = [&](const Action& action, int count) {
    const double start = now_seconds();
    for (int i = 0; i < count; ++i) action();
    device.stream().synchronize();
    return (now_seconds() - start) / count;
  };
  std::vector<int> counts;
  for (const Action& action : actions) {
    time(action, 1);
    const double once = time(action, 1);
    counts.push_back(
        once > burst_seconds ? 1 : static_cast<int>(std::clamp(burst_seconds / time(action, 8), 1.0, 10'000.0)));
  }
  std::vector<std::vector<double>> samples(actions.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < actions.size(); ++i) {
      // A warm-up call, since the previous action may have evicted the caches and let the threads sleep.
      if (counts[i] > 1) time(actions[i], counts[i]);
      samples[i].push_back(time(actions[i], counts[i]));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

void print_line(const std::string& json) { std::cout << '{' << json << "}\n" << std::flush; }

}  // namespace baton::bench

int main(int argc, char** argv) try {
  using namespace baton::bench;
  const std::map<std::string, void (*)(const baton::Device&)> all{
      {"choices", choices}, {"placement", placement},   {"gain", gain},        {"overhead", overhead},
      {"chain", chain},     {"tiny_nodes", tiny_nodes}, {"building", building}};
  if (argc < 3 || !std::all_of(argv + 2, argv + argc, [&](const char* name) { return all.contains(name); })) {
    throw baton::InvalidArgument{
        "usage: surface_bench DEVICE choices|placement|gain|overhead|chain|tiny_nodes|building..."};
  }
  for (int i = 2; i < argc; ++i) all.at(argv[i])(baton::Device{argv[1]});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
