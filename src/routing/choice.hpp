// The route in use for one problem: predicted at first, then measured and remembered.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "baton/error.hpp"
#include "baton/log.hpp"
#include "baton/routing.hpp"
#include "routing/contest.hpp"

namespace baton {

struct Preference {
  std::string policy;  ///< As `CallOptions::route`.
  Tuning tuning = Tuning::automatic;
  /// Otherwise a route that is ready stands in while the best predicted one compiles.
  bool waits_for_best = false;
  /// Each launch is queued by itself, so a route is no faster than the host can queue it.
  bool is_eager = false;
};

/// The routes that a policy allows, best predicted first. Throws Unsupported, with the reasons, if there are none.
std::vector<Route> allowed_routes(const Device& device, const Problem& problem, std::string_view policy);

/// A prepared route. One that has been in use lasts as long as its Choice.
struct Selection {
  std::string name;
  bool vendor = false;
  bool tensor_cores = false;
  double seconds = 0;  ///< Measured, or else predicted.
  Prepared prepared;
};

/// Any thread may call any function.
class Choice : public std::enable_shared_from_this<Choice> {
 public:
  /// Prepares a route, but measures nothing. Throws Unsupported if none fits, and DeviceError if all fail.
  Choice(const Device& device, Problem problem, Preference preference, Logger logger);

  const Problem& problem() const { return problem_; }
  const Selection& current() const { return *current_.load(std::memory_order_acquire); }
  /// For a launch into a capture, whose replays cost the host nothing.
  const Selection& for_capture() const {
    const Selection* fastest = fastest_on_device_.load(std::memory_order_acquire);
    return fastest != nullptr ? *fastest : current();
  }
  bool is_settled() const { return is_settled_.load(std::memory_order_relaxed) && !wants_upgrade(); }
  Tuning tuning() const { return preference_.tuning; }
  bool wants_upgrade() const { return wants_upgrade_.load(std::memory_order_relaxed); }
  /// Seconds that measuring would take.
  double measuring_cost() const { return measuring_cost_; }

  /// For a choice that is not settled, before a launch on a stream that is not being captured: does what tuning is due.
  void count_launch(StreamState& stream);
  /// Compiles the route that will stand in when the same problem comes with other extents.
  void prepare_standby();
  /// Starts to compile the best predicted route, if a lesser one stands in for it.
  void upgrade_in_background();
  /// Takes measuring one short step further, without waiting.
  void advance(StreamState& stream);
  /// Measures now, unless that is done, or needless because there is just one route.
  void settle();
  /// The same for several, whose candidates all compile at once.
  static void settle_all(const std::vector<Choice*>& choices, const std::function<void(int, int)>& progress);
  /// Prepares the `most` best of the other routes that were measured within `margin` seconds of the current one.
  std::vector<Selection> runners_up(int most, double margin);
  /// Takes and remembers a runner-up that has proved faster. It gets the current route's time, and that `gain` more.
  void promote(Selection runner_up, double gain);
  /// Logs that `failed` threw, and takes the next route. Throws if there is none.
  void drop(const Selection& failed, const Error& error);

  /// Tries the current route on scratch data, and drops it if it fails.
  void drop_if_broken();

  Explanation explain();

 private:
  std::vector<Route> routes() const;
  std::vector<Route> entrants_among(std::vector<Route> routes) const;
  std::string store_key() const;
  void recall();
  void remember() const;
  void select(std::vector<Route> routes);
  double cost_of(double on_device, double queueing) const;
  std::optional<double> measured_cost(const std::string& route) const;
  Selection selection_of(const Route& route, Prepared prepared) const;
  const Selection& keep(const Route& route, Prepared prepared);
  void use(const Route& route, Prepared prepared);
  void prepare_for_capture(const std::vector<Route>& routes);
  void measure();
  void open_contest();
  void close_contest();
  bool take_a_seat();
  void conclude(Contest& contest);
  void give_up(const std::exception& error);
  void put_out(const std::string& route, const std::string& reason, LogLevel level);

  Device device_;
  Problem problem_;
  Preference preference_;
  Logger logger_;
  double measuring_cost_ = 0;
  std::atomic<const Selection*> current_{nullptr};
  std::atomic<const Selection*> fastest_on_device_{nullptr};
  std::atomic<bool> is_settled_{false};
  std::atomic<bool> wants_upgrade_{false};
  std::atomic<int64_t> launches_before_measuring_{0};
  std::atomic<int> calls_to_sit_out_{0};
  std::atomic<double> last_stepped_{0};
  double last_applied_ = 0;  ///< For a seat. Only the background job touches it.

  std::mutex mutex_;
  std::list<Selection> selections_;
  std::map<std::string, double> measured_;
  std::map<std::string, double> queueing_;
  std::map<std::string, std::string> dropped_;
  /// What failed to run may run next time. Only a wrong result is held against a route for good.
  std::map<std::string, std::string> dissenters_;
  /// The best time, predicted and then measured. A route that can't beat it gets no trial.
  double to_beat_ = std::numeric_limits<double>::infinity();
  std::optional<Route> upgrade_;
  std::unique_ptr<Contest> contest_;
};

}  // namespace baton
