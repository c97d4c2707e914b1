#include "placement.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/hash.hpp"
#include "cpu/machine.hpp"
#include "runtime/device_state.hpp"

namespace baton::cli {
namespace {

/// The ranks that gave the same text as this one: the first of them, this one's place among them, and their count.
struct Peers {
  int64_t first;
  int64_t place;
  int64_t count;
};

Peers peers_by(Ranks& ranks, const std::string& text) {
  const std::string own = digest(text);
  const std::vector<std::string> all = ranks.all_gather(own);
  return {std::ranges::find(all, own) - all.begin(), std::count(all.begin(), all.begin() + ranks.rank(), own),
          std::ranges::count(all, own)};
}

std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// A launcher may already have bound each rank to cores of its own.
std::string allowed_cores() {
#if defined(__linux__)
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return {reinterpret_cast<const char*>(&allowed), sizeof allowed};
#else
  return "";
#endif
}

}  // namespace

Device place_rank(Ranks& ranks, const Request& request) {
  if (ranks.size() == 1) return device_of(request);
  const Peers on_machine = peers_by(ranks, machine_name());
  const Peers on_cores = peers_by(ranks, machine_name() + allowed_cores());
  const std::string threads = std::to_string(std::max<int64_t>(cpu::detect_machine().threads / on_cores.count, 1));
  for (const char* setting : {"BATON_THREADS", "OPENBLAS_NUM_THREADS"}) setenv(setting, threads.c_str(), 0);

  const Device first = device_of(request);
  if (first == Device::cpu() || request.device.find(':') != std::string::npos) return first;
  const auto kind_of = [](const Device& device) { return device.id().substr(0, device.id().find(':')); };
  std::vector<Device> alike = devices();
  std::erase_if(alike, [&](const Device& device) { return kind_of(device) != kind_of(first); });
  return alike[on_machine.place % alike.size()];
}

bool tune_once_for_each_kind(Ranks& ranks, const Device& device, const std::function<void()>& tune) {
  DeviceState& state = Internal::state(device);
  const Peers of_kind = peers_by(ranks, state.store_prefix());
  const Peers on_store = peers_by(ranks, machine_name() + state.store().directory().string() + state.store_prefix());
  const bool tunes = of_kind.place == 0;
  // File systems round their times down.
  const auto start = std::filesystem::file_time_type::clock::now() - std::chrono::seconds{2};
  if (tunes) tune();
  const std::vector<std::string> packed = ranks.all_gather(tunes ? state.store().pack(start) : "");
  if (!tunes && on_store.place == 0) state.store().unpack(packed[of_kind.first]);
  ranks.all_gather("");
  return tunes;
}

}  // namespace baton::cli
