// A strict imitation of the Objective-C runtime, Metal and MPS, on which the real back end runs on Linux. Like Metal's
// validation layer, it aborts with a message at any misuse. Its GPU is as late and as disorderly as Metal allows: work
// runs only when it is waited for, and dispatches that no barrier separates run last to first.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace baton::metal::imitation {

struct Profile {
  std::string name;
  int apple_family = 0;
  bool unified_memory = true;
  bool has_mps = true;
  int simd_width = 32;
  int max_threads = 1024;  ///< Of a pipeline.
  std::int64_t max_buffer_bytes = std::int64_t{4} << 30;
};

inline Profile m1() { return {"Apple M1", 7}; }
inline Profile m2() { return {"Apple M2", 8}; }
inline Profile m3_max() { return {"Apple M3 Max", 9}; }
inline Profile radeon() { return {.name = "AMD Radeon Pro 5500M", .unified_memory = false, .simd_width = 64}; }
inline Profile intel() { return {.name = "Intel(R) UHD Graphics 630", .simd_width = 16, .max_threads = 256}; }
inline Profile virtual_gpu() { return {.name = "Apple Paravirtual device", .has_mps = false}; }

struct Machine {
  std::vector<Profile> gpus{m1()};
  int macos = 15;
  bool has_default_device = true;
  bool lists_devices = true;
};

/// What the next discovery finds.
void set_machine(const Machine& machine);

struct Faults {
  int failing_allocations = 0;      ///< So many of the next give nil.
  int failing_command_buffers = 0;  ///< So many of the next to run fail, with `error_code`.
  int error_code = 2;
  bool mps_is_wrong = false;

  /// The compiler reads `replacement` wherever a shader says `original`.
  std::string original;
  std::string replacement;
};

void set_faults(const Faults& faults);

struct Counts {
  int command_buffers = 0;  ///< Committed.
  int dispatches = 0;
  int barriers = 0;
  int blits = 0;
  int waits = 0;
  int compilations = 0;
  int graphs = 0;
  std::int64_t matrix_multiplies = 0;  ///< Of 8x8 fragments, in the dispatches that have run.
};

/// Since the last call.
Counts take_counts();

struct Compilation {
  std::string source;
  std::uint64_t language = 0;  ///< An MTLLanguageVersion.
};

Compilation last_compilation();

/// The instructions in one loop of a shader, those of its inner loops included.
struct LoopCounts {
  int scalar_loads = 0;  ///< From device memory, as are the vectors.
  int vector_loads = 0;
  int threadgroup_loads = 0;
  int divisions = 0;  ///< Of integers, by anything but a constant.
  int matrix_multiplies = 0;

  friend bool operator==(const LoopCounts&, const LoopCounts&) = default;
};

/// Each loop that is left in a shader once clang has optimised it. Apple's compiler is also LLVM, but not the same.
std::vector<LoopCounts> count_loops(const std::string& source);

/// By class.
std::map<std::string, int> live_objects();

}  // namespace baton::metal::imitation
#pragma GCC visibility pop
