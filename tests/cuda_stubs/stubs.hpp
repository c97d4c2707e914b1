// Stand-ins for the CUDA driver, NVRTC, cuBLASLt and cuDNN, for testing the host's side of the back end without a GPU.
//
// Memory is the host's, copies happen at once, and kernels do nothing. The driver does refuse what a real one would:
// code for another GPU or from a newer compiler, and launches that exceed the GPU's limits.
//
//   STUB_COMPUTE_MODE a CUcomputemode
//   STUB_GPU          a name from `gpus`
//   STUB_DRIVER       the driver's CUDA version, as 12080
//   STUB_NVRTC_MINOR  NVRTC's minor version
//   STUB_CUDNN_CUDA   the CUDA version that cuDNN was built for, as 12080
//
// With only the folder `driver` on LD_LIBRARY_PATH, any program runs on the stub with the real NVRTC.
#pragma once

#include <array>
#include <cstdlib>
#include <string_view>

namespace stub {

struct Gpu {
  std::string_view name;
  int version;
  int multiprocessors;
  int clock_khz;
  int memory_clock_khz;
  int bus_bits;
  int cache_mib;
  int shared_kib;
  bool is_integrated = false;
  bool has_concurrent_managed_access = true;
};

inline constexpr auto gpus = std::to_array<Gpu>({
    {"H100", 90, 132, 1'980'000, 2'619'000, 5120, 50, 227},
    {"V100", 70, 80, 1'530'000, 877'000, 4096, 6, 96},
    {"T4", 75, 40, 1'590'000, 5'001'000, 256, 4, 64},
    {"A100", 80, 108, 1'410'000, 1'215'000, 5120, 40, 163},
    {"Orin", 87, 16, 1'300'000, 1'300'000, 256, 4, 163, true, false},
    {"RTX4090", 89, 128, 2'520'000, 10'501'000, 384, 72, 99},
    {"B200", 100, 148, 1'965'000, 3'996'000, 7680, 126, 227},
    {"Thor", 110, 20, 0, 0, 0, 32, 227, true},
    {"RTX5090", 120, 170, 2'407'000, 14'001'000, 512, 96, 99},
});

/// What the driver has seen. A test gets it from the symbol `stub_counters`.
struct Counters {
  int modules_loaded = 0;
  int ptx_modules_loaded = 0;
  int launches = 0;
  int pdl_launches = 0;
  int managed_allocations = 0;
  int pageable_copies = 0;
};

inline int setting(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

}  // namespace stub

// Defines a function that succeeds without looking at its arguments, under the symbol that NVIDIA's header gives it.
#define STUB_TEXT_OF(name) #name
#define STUB_SUCCEEDS(name)                      \
  int stub_##name() __asm__(STUB_TEXT_OF(name)); \
  int stub_##name() { return 0; }
