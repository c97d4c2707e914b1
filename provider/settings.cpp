#include "settings.hpp"

#include <charconv>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "core/text.hpp"
#include "core/threads/thread_pool.hpp"
#include "cpu/machine.hpp"

namespace baton::provider {
namespace {

/// ONNX Runtime files a provider's options under its name, in lower case.
constexpr std::string_view option_prefix = "ep.batonexecutionprovider.";

std::map<std::string, std::string> own_options(const OrtSessionOptions* session) {
  const std::unique_ptr<OrtKeyValuePairs, decltype(ort().ReleaseKeyValuePairs)> entries{
      get(ort().GetSessionOptionsConfigEntries, session), ort().ReleaseKeyValuePairs};
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  std::size_t count = 0;
  ort().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  std::map<std::string, std::string> options;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view key = keys[i];
    if (key.starts_with(option_prefix)) options.emplace(key.substr(option_prefix.size()), values[i]);
  }
  return options;
}

int number_between(std::string_view name, std::string_view text, int least, int most) {
  int number = least - 1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ptr != text.data() + text.size() || number < least || number > most)
    fail("option {} is {}, but must be a number from {} to {}", name, in_quotes(text), least, most);
  return number;
}

/// How many threads the session's pool has, up to `most`. No function tells a plugin `intra_op_num_threads`. So this
/// gives the pool `most` tasks that wait for each other, and counts those that start before a long pause.
int count_pool_threads(const OrtKernelContext* run, int most) {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds longest_pause{50};
  struct Meeting {
    int expected;
    Clock::time_point deadline = Clock::time_point::max();
    std::mutex mutex;
    std::condition_variable arrival;
    int arrived = 0;
  } meeting{most};
  const auto attend = [](void* shared, std::size_t /*task*/) {
    auto& [expected, deadline, mutex, arrival, arrived] = *static_cast<Meeting*>(shared);
    std::unique_lock lock{mutex};
    if (Clock::now() >= deadline) return;
    ++arrived;
    deadline = Clock::now() + longest_pause;
    arrival.notify_all();
    while (arrived < expected && Clock::now() < deadline) arrival.wait_until(lock, Clock::time_point{deadline});
  };
  check(ort().KernelContext_ParallelFor(run, attend, most, 0, &meeting));
  return meeting.arrived;
}

}  // namespace

Settings::Settings(const OrtSessionOptions* session) {
  const std::map<std::string, std::string> options = own_options(session);
  for (const auto& [name, value] : options) set(name, value);
  if (!options.contains("device")) device_ = Device::best();
}

void Settings::set(std::string_view name, std::string_view value) {
  if (name == "device") {
    device_ = Device{value};
  } else if (name == "precision") {
    options_.precision = parse_precision(value);
  } else if (name == "tuning") {
    options_.tuning = parse_tuning(value);
  } else if (name == "threads") {
    options_.threads = number_between(name, value, 1, max_threads);
  } else if (name == "take_all") {
    takes_all_ = number_between(name, value, 0, 1) == 1;
  } else {
    fail("{} has no option {}. It takes device, precision, tuning, threads and take_all", provider_name,
         in_quotes(name));
  }
}

GraphOptions Settings::graph_options(const OrtKernelContext* run) const {
  GraphOptions options = options_;
  if (options.threads || device_ != Device::cpu()) return options;
  options.threads = thread_limit_.get([&] {
    const int most = cpu::detect_machine().threads;
    const int count = count_pool_threads(run, most);
    return count < most ? std::optional{count} : std::nullopt;
  });
  return options;
}

}  // namespace baton::provider
