// How a route is chosen, and what Baton can say about the choice.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "baton/tensor.hpp"

#pragma GCC visibility push(default)
namespace baton {

enum class Tuning : std::uint8_t {
  /// Starts at once with a stored measurement's winner, or else the cost model's. Once a problem has run for longer
  /// than autotuning it would take, it is autotuned without stalling a call, and its route may then change. Its name as
  /// text is "auto".
  automatic,
  measure,  ///< Autotunes each problem on first use, unless the store has its measurements.
  off,      ///< Uses only the cost model, and gives the same bits on every run.
};

std::string_view to_string(Tuning tuning);
Tuning parse_tuning(std::string_view name);

struct Candidate {
  std::string name;
  bool vendor = false;
  double microseconds = 0;
  bool measured = false;  ///< Otherwise the time is predicted.
};

struct Refused {
  std::string name;  ///< A family of routes, or a single route that was dropped.
  std::string reason;
};

/// Route names, and the text here, may change between versions.
struct Explanation {
  std::string problem;
  std::string device;
  std::string chosen;
  std::vector<Candidate> candidates;  ///< The measured ones and then the rest, each fastest first.
  std::vector<Refused> refused;

  /// The roofline bound: the larger of operations over the peak rate and bytes over the memory's bandwidth. A route can
  /// beat it on data that stays in a cache, or by needing fewer operations, as Winograd does.
  double floor_microseconds = 0;
};

/// A table, and a JSON object.
std::string to_string(const Explanation& explanation);
std::string to_json(const Explanation& explanation);

struct Tally {
  std::int64_t calls = 0;

  /// On the device's clock. Only a sample of short calls is timed, and a call still in flight is charged the latest
  /// sample's time.
  double total_microseconds = 0;

  double mean_microseconds() const { return calls == 0 ? 0 : total_microseconds / static_cast<double>(calls); }
};

struct Metrics {
  std::map<std::string, Tally> by_op;
  std::map<std::string, Tally> by_route;

  /// Each call counts in one of these three: the device's vendor library, Baton's own kernels on the device, or any
  /// route on the CPU in place of another device.
  Tally vendor;
  Tally own;
  Tally cpu;
};

std::string to_json(const Metrics& metrics);

class Orchestrator;

/// What every op takes. With none of it set, an op runs on its tensors' device and gives a new tensor.
struct CallOptions {
  /// Receives the result. It may have any strides, and may overlap the inputs.
  std::optional<Tensor> out;

  /// "own", "vendor", a family such as "cuda.mma", or one route's name. Throws Unsupported if no route fits it.
  std::string route;

  std::optional<Stream> stream;

  /// The default is the orchestrator's, and then that of the environment variable BATON_TUNING.
  std::optional<Tuning> tuning;

  /// A device to run on, to which the data is moved. For host data, "auto" takes the faster of the CPU and the best
  /// device, with the transfers counted. The result of host data is on the host.
  std::string device;

  /// Runs the op with this orchestrator's device, settings and metrics.
  const Orchestrator* orchestrator = nullptr;

  /// Only `explain` sets this, in the options that it hands you. Pass it on: the op is then described, and not run.
  Explanation* explanation = nullptr;
};

}  // namespace baton
#pragma GCC visibility pop
