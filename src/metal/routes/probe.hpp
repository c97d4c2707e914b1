// A self-test for each route. Baton's tests can't cover a driver or an MPS that they have never run on. So before a
// route's first use on a device, it runs small problems of the same kind there, and is dropped if it disagrees with
// the reference.
#pragma once

#include "core/mutex.hpp"
#include "metal/runtime/context.hpp"

namespace baton::metal {

class Probes : public std::enable_shared_from_this<Probes> {
 public:
  using Offer = std::function<void(const Problem&, Offers&)>;

  /// `offer` lists a problem's routes, unguarded.
  Probes(SharedContext context, Offer offer) : context_(std::move(context)), offer_(std::move(offer)) {}

  /// Lists the routes. The `prepare` of each throws DeviceError if it fails its probe.
  void offer_guarded(const Problem& problem, Offers& offers);

 private:
  struct Verdict {
    Mutex probing;
    std::atomic<bool> is_known{false};
    std::string fault;
  };

  Verdict& verdict_on(const std::string& route, const Problem& problem);
  void require_sound(const std::string& route, const Problem& problem);
  std::string find_fault(const std::string& route, const Problem& probe) const;

  SharedContext context_;
  Offer offer_;
  Mutex mutex_;
  std::map<std::string, Verdict> verdicts_;
};

}  // namespace baton::metal
