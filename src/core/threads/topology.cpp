#include "core/threads/topology.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <thread>

#include "core/environment.hpp"
#include "core/log.hpp"
#include "core/threads/affinity.hpp"
#include "core/threads/control_groups.hpp"
#include "core/threads/thread_pool.hpp"

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace baton {

int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

int fast_cores_of_mac(Sysctl<int64_t> number, Sysctl<std::string> text) {
  int64_t cores = number("hw.perflevel0.physicalcpu");
  for (int level = 1; level < number("hw.nperflevels"); ++level) {
    const std::string name = text(formatted("hw.perflevel{}.name", level));
    if (!name.empty() && name != "Efficiency") cores += number(formatted("hw.perflevel{}.physicalcpu", level));
  }
  return static_cast<int>(cores > 0 ? cores : number("hw.physicalcpu"));
}

#if defined(__APPLE__)

int64_t system_number(const char* name) {
  int64_t number = 0;
  std::size_t size = sizeof(number);
  return sysctlbyname(name, &number, &size, nullptr, 0) == 0 ? number : 0;
}

namespace {

std::string system_string(const std::string& name) {
  std::array<char, 32> text{};
  std::size_t size = text.size() - 1;
  return sysctlbyname(name.c_str(), text.data(), &size, nullptr, 0) == 0 ? text.data() : "";
}

int usable_cores() {
  return fast_cores_of_mac([](const std::string& name) { return system_number(name.c_str()); }, system_string);
}

}  // namespace

#else

std::filesystem::path processor_folder(int processor) { return formatted("/sys/devices/system/cpu/cpu{}", processor); }

namespace {

/// The hardware threads of one core share its FMA units, so they count once.
int usable_cores() {
  const std::optional<cpu_set_t> allowed = process_affinity();
  if (!allowed) return static_cast<int>(std::thread::hardware_concurrency());
  cpu_set_t cores{};
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &*allowed)) continue;
    const std::string siblings = system_text(processor_folder(processor) / "topology/thread_siblings_list");
    CPU_SET(siblings.empty() ? processor : leading_number(siblings), &cores);
  }
  return static_cast<int>(std::min<int64_t>(CPU_COUNT(&cores), ControlGroups{}.cores().value_or(max_threads)));
}

}  // namespace

#endif

int default_thread_count() {
  if (const auto setting = environment("BATON_THREADS")) {
    const int64_t count = leading_number(*setting);
    if (count >= 1 && count <= max_threads && std::to_string(count) == *setting) return static_cast<int>(count);
    log_message(LogLevel::warning, "BATON_THREADS is {}, but must be from 1 to {}", in_quotes(*setting), max_threads);
  }
  return std::clamp(usable_cores(), 1, max_threads);
}

}  // namespace baton
