#include "cpu/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <thread>

#include "core/clock.hpp"
#include "core/environment.hpp"
#include "core/lazy.hpp"
#include "core/log.hpp"
#include "cpu/control_groups.hpp"

#if defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include "cpu/affinity.hpp"
#endif

namespace baton::cpu {

#if defined(__x86_64__)
namespace avx512 {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace ssse3 {
extern const Kernels kernels;
}
#else
namespace neon {
extern const Kernels kernels;
}
#endif

namespace {

namespace fs = std::filesystem;

/// The number that `text` starts with, or 0.
int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

#if defined(__APPLE__)

int64_t system_number(const char* name) {
  int64_t number = 0;
  std::size_t size = sizeof(number);
  return sysctlbyname(name, &number, &size, nullptr, 0) == 0 ? number : 0;
}

std::string system_string(const char* name) {
  std::array<char, 128> text{};
  std::size_t size = text.size() - 1;
  return sysctlbyname(name, text.data(), &size, nullptr, 0) == 0 ? text.data() : "";
}

/// All but the efficiency cores. An M5 Max has two levels of fast cores, and no slow ones.
int usable_cores() {
  int64_t fast_cores = 0;
  for (int level = 0; level < system_number("hw.nperflevels"); ++level) {
    const std::string name = system_string(formatted("hw.perflevel{}.name", level).c_str());
    if (level > 0 && (name.empty() || name == "Efficiency")) continue;
    fast_cores += system_number(formatted("hw.perflevel{}.physicalcpu", level).c_str());
  }
  return static_cast<int>(fast_cores > 0 ? fast_cores : system_number("hw.physicalcpu"));
}

int64_t cache_bytes(int level) {
  if (level == 3) return std::max(system_number("hw.l3cachesize"), system_number("hw.perflevel0.l2cachesize"));
  return system_number("hw.perflevel0.l2cachesize") / std::max<int64_t>(system_number("hw.perflevel0.cpusperl2"), 1);
}

#else

fs::path folder_of(int processor) { return formatted("/sys/devices/system/cpu/cpu{}", processor); }

/// The hardware threads of one core share its FMA units, so they count once.
int usable_cores() {
  const std::optional<cpu_set_t> allowed = process_affinity();
  if (!allowed) return static_cast<int>(std::thread::hardware_concurrency());
  cpu_set_t cores{};
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (!CPU_ISSET(processor, &*allowed)) continue;
    const std::string siblings = system_text(folder_of(processor) / "topology/thread_siblings_list");
    CPU_SET(siblings.empty() ? processor : leading_number(siblings), &cores);
  }
  return static_cast<int>(std::min<int64_t>(CPU_COUNT(&cores), ControlGroups{}.cores().value_or(max_threads)));
}

int64_t cache_bytes(int level) {
  for (int index = 0; index < 4; ++index) {
    const fs::path cache = folder_of(0) / formatted("cache/index{}", index);
    if (leading_number(system_text(cache / "level")) == level) return leading_number(system_text(cache / "size")) << 10;
  }
  return std::max<int64_t>(sysconf(level == 2 ? _SC_LEVEL2_CACHE_SIZE : _SC_LEVEL3_CACHE_SIZE), 0);
}

#endif

int chosen_threads() {
  if (const auto setting = environment("BATON_THREADS")) {
    const int64_t count = leading_number(*setting);
    if (count >= 1 && count <= max_threads && std::to_string(count) == *setting) return static_cast<int>(count);
    log_message(LogLevel::warning, "BATON_THREADS is {}, but must be from 1 to {}", in_quotes(*setting), max_threads);
  }
  return std::clamp(usable_cores(), 1, max_threads);
}

const Kernels* chosen_kernels() {
  const std::vector<const Kernels*> supported = supported_kernels();
  if (supported.empty()) return nullptr;
  const auto setting = environment("BATON_CPU_ISA");
  if (!setting) return supported.front();
  std::vector<std::string_view> names;
  for (const Kernels* kernels : supported) {
    if (kernels->name == *setting) return kernels;
    names.push_back(kernels->name);
  }
  log_message(LogLevel::warning, "BATON_CPU_ISA is {}, but this processor runs {}", in_quotes(*setting), joined(names));
  return supported.front();
}

/// Times a chain of additions, each of which takes one cycle.
double measured_hertz() {
  constexpr int turns = 4096;
  constexpr int additions = 8;
  double best = 1;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const double start = now_seconds();
    for (std::uint64_t turn = 0, sum = 0; turn < turns; ++turn) {
#pragma GCC unroll 8
      for (int addition = 0; addition < additions; ++addition) {
        sum += turn;
        asm volatile("" : "+r"(sum));
      }
    }
    best = std::min(best, now_seconds() - start);
  }
  return std::clamp(turns * additions / best, 1e9, 6e9);
}

double multiply_adds_per_cycle([[maybe_unused]] const Kernels& kernels) {
#if defined(__x86_64__)
  // Zen 4 takes a 512-bit vector in two halves.
  const bool is_halved = kernels.vector_bytes == 64 && __builtin_cpu_is("amdfam19h") != 0;
  return is_halved || !kernels.fused_multiply_add ? 1 : 2;
#elif defined(__APPLE__)
  return 4;
#else
  return 2;
#endif
}

bool is_intel() {
#if defined(__x86_64__)
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

}  // namespace

std::vector<const Kernels*> supported_kernels() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw");
  std::vector<const Kernels*> supported;
  if (has_avx512) supported.push_back(&avx512::kernels);
  if (has_avx2) supported.push_back(&avx2::kernels);
  if (__builtin_cpu_supports("ssse3")) supported.push_back(&ssse3::kernels);
  return supported;
#else
  return {&neon::kernels};
#endif
}

Machine detect_machine() {
  Machine machine{.kernels = chosen_kernels(), .threads = chosen_threads(), .hertz = measured_hertz()};
  const int64_t second_level = cache_bytes(2);
  machine.l2_bytes = second_level > 0 ? std::clamp<int64_t>(second_level, 256 << 10, 2 << 20) : 512 << 10;
  machine.l3_bytes = std::max(cache_bytes(3), machine.l2_bytes);
  if (machine.kernels != nullptr) machine.multiply_adds_per_cycle = multiply_adds_per_cycle(*machine.kernels);
  // Intel's cores take a pair of bf16 more slowly than two f32.
  machine.bf16_dots_per_cycle = is_intel() ? 0.5 : machine.multiply_adds_per_cycle;
  machine.has_stream_prefetcher = is_intel();
  return machine;
}

std::string processor_name() {
#if defined(__APPLE__)
  if (std::string name = system_string("machdep.cpu.brand_string"); !name.empty()) return name;
#endif
  std::ifstream facts{"/proc/cpuinfo"};
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    if (line.starts_with("model name")) return line.substr(colon + 2);
    if (line.starts_with("CPU part")) return "Arm core " + line.substr(colon + 2);
  }
  return "unknown processor";
}

int64_t memory_bytes() {
  return once([] {
    const int64_t installed = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
    return std::min(installed, ControlGroups{}.memory_bytes().value_or(installed));
  });
}

}  // namespace baton::cpu
