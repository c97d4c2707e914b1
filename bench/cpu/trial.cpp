#include "trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ctime>
#include <iostream>
#include <random>
#include <thread>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "routing/routes.hpp"

namespace baton::bench {
namespace {

constexpr double turn_seconds = 0.01;

int64_t bytes_of(const Operand& operand) { return reach_of(operand).last * size_of(operand.dtype); }

/// Every library's threads spin for a while after a call, and would slow the next candidate.
void wait_for_quiet() {
  // The OS updates other threads' CPU time only at scheduler ticks, which may be 10 ms apart.
  constexpr std::chrono::milliseconds pause{12};
  for (int attempt = 0; attempt < 40; ++attempt) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(pause);
    if (std::clock() - before < CLOCKS_PER_SEC / 5000) return;
  }
}

double seconds_each(const Run& run, int64_t calls, int copies, int& copy) {
  const double start = now_seconds();
  for (int64_t call = 0; call < calls; ++call) {
    run(copy);
    if (++copy == copies) copy = 0;
  }
  return (now_seconds() - start) / static_cast<double>(calls);
}

}  // namespace

Workload::Workload(Backend& backend, Case test_case, int64_t rotation_bytes)
    : backend_(backend), case_(std::move(test_case)), queue_(backend.make_queue()) {
  for (const Operand& input : problem().inputs) operands_.push_back(seeded(input));
  for (const Output& output : problem().outputs) operands_.push_back(allocate(bytes_of(output.operand)));
  weights_ = {operands_[1]};
  if (rotation_bytes == 0) return;
  const int64_t bytes = bytes_of(problem().inputs[1]);
  const int64_t pitch = round_up(bytes, allocation_alignment);
  const int64_t copies = ceil_div(rotation_bytes, pitch);
  const Address all = allocate(copies * pitch);
  for (int64_t copy = 1; copy < copies; ++copy) {
    queue_->copy(weights_.emplace_back(all + copy * pitch), operands_[1], bytes);
  }
}

Address Workload::allocate(int64_t bytes) {
  return memory_.emplace_back(backend_.allocate(std::max<int64_t>(bytes, 1), StorageMode::shared))->address();
}

Address Workload::seeded(const Operand& operand) {
  // A prime period keeps rows unlike each other.
  constexpr int64_t period = 65521;
  const int64_t size = size_of(operand.dtype);
  const int64_t bytes = bytes_of(operand);
  const Address address = allocate(bytes);
  std::minstd_rand random{static_cast<std::uint32_t>(memory_.size())};
  std::uniform_real_distribution<double> values{-1, 1};
  for (int64_t at = 0; at < std::min(bytes, period * size); at += size) {
    store_real(operand.dtype, address.pointer() + at, values(random) * (is_floating(operand.dtype) ? 1 : 127));
  }
  for (int64_t at = period * size; at < bytes; at += period * size) {
    queue_->copy(address + at, address, std::min(period * size, bytes - at));
  }
  return address;
}

float* Workload::data(int operand, int copy) const {
  return reinterpret_cast<float*>((operand == 1 ? weights_[copy] : operands_[operand]).pointer());
}

std::vector<Route> Workload::own_routes() const {
  std::vector<Route> routes = routes_for(backend_, problem()).routes;
  std::erase_if(routes, [](const Route& route) { return route.vendor; });
  // Routes that are predicted several times slower can take very long.
  const double limit = 2.5 * routes.front().predicted_seconds;
  std::erase_if(routes, [&](const Route& route) { return route.predicted_seconds > limit; });
  return routes;
}

Candidate Workload::prepare(const Route& route) {
  const Prepared prepared = route.prepare();
  std::vector<std::vector<Address>> operands(copies(), operands_);
  for (int copy = 0; copy < copies(); ++copy) operands[copy][1] = weights_[copy];
  for (const Packing& packing : prepared.packings) {
    const int64_t pitch = round_up(packing.bytes, allocation_alignment);
    const Address packed = allocate(copies() * pitch);
    for (int copy = 0; copy < copies(); ++copy) {
      const std::array both{operands[copy][packing.input], packed + copy * pitch};
      packing.packer->launch({.operands = both}, *queue_);
      operands[copy][packing.input] = both[1];
    }
  }
  return {route.name, [this, prepared, operands, workspace = allocate(prepared.workspace_bytes)](int copy) {
            prepared.launcher->launch({operands[copy], case_.scalars, workspace}, *queue_);
          }};
}

std::vector<Candidate> Workload::prepare(const std::vector<Route>& routes) {
  std::vector<Candidate> candidates;
  candidates.reserve(routes.size());
  for (const Route& route : routes) candidates.push_back(prepare(route));
  return candidates;
}

void Workload::expect_agreement(const std::vector<Candidate>& candidates) {
  const Operand& output = problem().outputs.front().operand;
  std::byte* const data = operands_[problem().inputs.size()].pointer();
  const int64_t count = reach_of(output).last;
  std::vector<double> first;
  for (const Candidate& candidate : candidates) {
    std::memset(data, 0xFF, bytes_of(output));
    candidate.run(0);
    double error = 0;
    double norm = 0;
    for (int64_t at = 0, sample = 0; at < count; at += 1 + count / 9973, ++sample) {
      const double value = load_real(output.dtype, data + at * size_of(output.dtype));
      if (sample == first.size()) first.push_back(value);
      error += std::pow(value - first[sample], 2);
      norm += std::pow(first[sample], 2);
    }
    if (!(std::sqrt(error) <= (1e-4 + 2 * unit_roundoff(output.dtype)) * std::sqrt(norm))) {
      fail<Error>("{}: {} and {} disagree", case_.name, candidate.name, candidates.front().name);
    }
  }
}

std::vector<double> Workload::check_and_time(const std::vector<Candidate>& candidates) {
  expect_agreement(candidates);
  return time(candidates);
}

std::vector<double> Workload::time(const std::vector<Candidate>& candidates) const {
  int copy = 0;
  std::vector<int64_t> calls(candidates.size(), 1);
  std::vector<std::vector<double>> times(candidates.size());
  const double start = now_seconds();
  for (int round = 0; round < 9 && (round < 3 || now_seconds() - start < 3); ++round) {
    for (int number = 0; number < candidates.size(); ++number) {
      wait_for_quiet();
      // Short calls first wake the threads and warm the caches.
      double seconds = seconds_each(candidates[number].run, 1, copies(), copy);
      for (int turn = 0; turn < 2 && seconds < 10 * turn_seconds; ++turn) {
        if (turn > 0 || round == 0) calls[number] = static_cast<int64_t>(turn_seconds / (2 - turn) / seconds) + 1;
        seconds = seconds_each(candidates[number].run, calls[number] / (2 - turn) + 1, copies(), copy);
      }
      times[number].push_back(seconds);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& all : times) {
    std::ranges::sort(all);
    medians.push_back(all[all.size() / 2]);
  }
  return medians;
}

double rounded(double value) { return std::stod(formatted("{:.4g}", value)); }

Json route_table(const std::vector<Route>& routes, const std::vector<double>& seconds) {
  Json table = Json::array();
  for (int number = 0; number < routes.size(); ++number) {
    table.push_back({{"route", routes[number].name},
                     {"predicted_us", rounded(routes[number].predicted_seconds * 1e6)},
                     {"us", rounded(seconds[number] * 1e6)}});
  }
  return table;
}

void report(const Settings& settings, std::string_view name, const Json& figures) {
  Json line{{"name", name}, {"isa", settings.machine.kernels->name}, {"threads", settings.machine.threads}};
  line.update(figures);
  std::cout << line.dump() << '\n' << std::flush;
}

}  // namespace baton::bench
