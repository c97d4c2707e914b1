#include "routing/router.hpp"

#include "core/environment.hpp"
#include "core/text.hpp"
#include "problem/simplify.hpp"
#include "runtime/internal.hpp"

namespace baton {

std::shared_ptr<Autotuner> Router::autotuner_for(const Problem& problem, const Preference& preference) {
  Problem simple = simplify(problem);
  const std::string key = formatted("{} {}\n{}", preference.tuning, preference.key(), key_of(simple));
  return autotuners_.get(key,
                         [&] { return std::make_shared<Autotuner>(device_, std::move(simple), preference, logger_); });
}

Routers::Routers(const Device& device, OrchestratorOptions options, bool keeps_metrics)
    : tuning(options.tuning ? *options.tuning : default_tuning()),
      policy(std::move(options.route)),
      device(device, options.logger, keeps_metrics ? &metrics : nullptr, false),
      cpu(Device::cpu(), options.logger, keeps_metrics ? &metrics : nullptr, true) {}

Routers& default_routers(const Device& device) {
  const auto make = [&] { return std::make_shared<Routers>(device, OrchestratorOptions{}, false); };
  return *Internal::state(device).default_routers.get(make);
}

Tuning default_tuning() {
  try {
    return parse_tuning(environment("BATON_TUNING").value_or("auto"));
  } catch (const InvalidArgument& error) {
    fail("BATON_TUNING: {}", error.what());
  }
}

}  // namespace baton
