// A problem with seeded operands, and the timing of candidates on it.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "check/cases.hpp"
#include "cpu/machine.hpp"

namespace baton::bench {

using Json = nlohmann::ordered_json;

/// Does the work once, on copy number `copy` of the weights.
using Run = std::function<void(int copy)>;

struct Candidate {
  std::string name;
  Run run;
};

class Workload {
 public:
  /// The second input, the weights, gets enough copies to fill `rotation_bytes`. Calls rotate through them, so that the
  /// weights are cold in the cache.
  Workload(Backend& backend, Case test_case, int64_t rotation_bytes);

  const Problem& problem() const { return case_.problem; }
  int copies() const { return static_cast<int>(weights_.size()); }
  float* data(int operand, int copy = 0) const;

  /// Baton's own routes, fastest predicted first.
  std::vector<Route> own_routes() const;
  Candidate prepare(const Route& route);
  std::vector<Candidate> prepare(const std::vector<Route>& routes);

  /// The median seconds of each candidate, over interleaved rounds.
  std::vector<double> time(const std::vector<Candidate>& candidates) const;

  /// As `time`, but first throws if the candidates' outputs differ.
  std::vector<double> check_and_time(const std::vector<Candidate>& candidates);

 private:
  Address allocate(int64_t bytes);
  Address seeded(const Operand& operand);
  void expect_agreement(const std::vector<Candidate>& candidates);

  Backend& backend_;
  Case case_;
  std::unique_ptr<Queue> queue_;
  std::vector<std::unique_ptr<Memory>> memory_;
  std::vector<Address> operands_;
  std::vector<Address> weights_;
};

/// What the command line chose.
struct Settings {
  cpu::Machine machine;
  Backend& backend;
  std::string filter;  ///< Only rows whose names contain it are run.

  bool wants(std::string_view name) const { return name.find(filter) != std::string_view::npos; }
};

/// Prints one line of JSON.
void report(const Settings& settings, std::string_view name, const Json& figures);

/// To four significant digits.
double rounded(double value);

/// Each route's predicted and measured microseconds.
Json route_table(const std::vector<Route>& routes, const std::vector<double>& seconds);

void run_products(const Settings& settings);
void run_predictions(const Settings& settings);
void run_layers(const Settings& settings);
void run_binds(const Settings& settings);
void run_overheads(const Settings& settings);

}  // namespace baton::bench
