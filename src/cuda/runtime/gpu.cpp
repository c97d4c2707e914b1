#include "cuda/runtime/gpu.hpp"

#include <algorithm>
#include <limits>

#include "core/text.hpp"

namespace baton::cuda {
namespace {

/// Rates are dense operations a cycle on one multiprocessor, with two to a multiply-add.
struct Architecture {
  int version;
  std::string_view family;
  int tensor_generation;
  double f16_rate;
  double f32_rate;
  double f64_rate;
  bool has_f64_tensor_cores;
  std::array<int, 3> widest_tile;

  /// Some chips' published tensor rates are at a lower clock than the highest that the driver reports.
  double tensor_clock_limit = std::numeric_limits<double>::infinity();
};

// GeForce cards run at half of `f16_rate` when they accumulate in f32. The driver does not tell them apart.
constexpr auto architectures = std::to_array<Architecture>({
    {75, "Turing", 2, 1024, 128, 4, false, {16, 8, 8}},
    {80, "Ampere", 3, 2048, 128, 128, true, {16, 8, 16}},
    {86, "Ampere", 3, 1024, 256, 4, false, {16, 8, 16}},
    {87, "Ampere", 3, 2048, 256, 4, false, {16, 8, 16}},
    {89, "Ada", 4, 1024, 256, 4, false, {16, 8, 16}},
    {90, "Hopper", 4, 4096, 256, 256, true, {64, 256, 16}, 1.83e9},
    {100, "Blackwell", 5, 8192, 256, 128, true, {128, 256, 16}, 1.86e9},
    {103, "Blackwell", 5, 8192, 256, 4, false, {128, 256, 16}, 1.86e9},
    {120, "Blackwell", 5, 1024, 256, 4, false, {16, 8, 16}},
});

// A large copy on an H100 or H200 reaches this share of the bus's rate.
constexpr double copy_efficiency = 0.9;

// An empty kernel of a CUDA graph on an H200, with and without dependent launch.
constexpr double pdl_launch_seconds = 0.48e-6;
constexpr double plain_launch_seconds = 0.72e-6;

/// A GPU that the table lacks counts as the newest before it.
const Architecture& architecture_of(const Gpu& gpu) {
  const auto next = std::ranges::upper_bound(architectures, gpu.version, {}, &Architecture::version);
  return next == architectures.begin() ? *next : *(next - 1);
}

/// The tensor cores' operations a cycle on `dtype`, or 0 if they don't take it. f32 stands for tf32.
double tensor_rate(const Architecture& chip, DType dtype) {
  switch (dtype) {
    case DType::f64: return chip.has_f64_tensor_cores ? chip.f64_rate : 0;
    case DType::f32: return chip.version >= 80 ? chip.f16_rate / 2 : 0;
    case DType::f16: return chip.f16_rate;
    case DType::bf16: return chip.version >= 80 ? chip.f16_rate : 0;
    case DType::f8e4m3:
    case DType::f8e5m2: return chip.version >= 89 ? chip.f16_rate * 2 : 0;
    case DType::i8:
    case DType::u8: return chip.f16_rate * 2;
    default: return 0;
  }
}

double tensor_cycles(const Gpu& gpu) {
  return gpu.multiprocessors * std::min(gpu.clock_rate, architecture_of(gpu).tensor_clock_limit);
}

}  // namespace

std::string Gpu::target() const {
  if (compiled_version != version) return formatted("compute_{}", compiled_version);
  return formatted("sm_{}{}", version, version == 90 ? "a" : "");
}

Capabilities capabilities_of(const Gpu& gpu) {
  const Architecture& chip = architecture_of(gpu);
  TensorCoreCapabilities cores{.generation = chip.tensor_generation, .peak_rate = chip.f16_rate * tensor_cycles(gpu)};
  std::ranges::copy_if(all_dtypes, std::back_inserter(cores.dtypes),
                       [&](DType dtype) { return tensor_rate(chip, dtype) > 0; });
  cores.tile_shapes = {{16, 8, 8}};
  if (gpu.version >= 80) cores.tile_shapes.push_back({16, 8, 16});
  if (chip.widest_tile != cores.tile_shapes.back()) cores.tile_shapes.push_back(chip.widest_tile);

  return {.family = std::string{chip.family},
          .family_version = gpu.version,
          .unified_memory = gpu.integrated,
          .limits = {.memory_bytes = gpu.memory_bytes,
                     .max_buffer_bytes = gpu.memory_bytes,
                     .cache_bytes = gpu.cache_bytes,
                     .group_memory_bytes = gpu.shared_bytes,
                     .max_threads_per_group = 1024,
                     .compute_units = gpu.multiprocessors},
          .tensor_cores = cores};
}

Performance performance_of(const Gpu& gpu) {
  const Architecture& chip = architecture_of(gpu);
  const double cycles = gpu.multiprocessors * gpu.clock_rate;
  Performance performance{.bandwidth = gpu.memory_bandwidth * copy_efficiency,
                          .scalar_rate = chip.f32_rate / 2 * cycles,
                          .launch_seconds = gpu.has_pdl() ? pdl_launch_seconds : plain_launch_seconds,
                          .tf32_rate = tensor_rate(chip, DType::f32) * tensor_cycles(gpu)};
  for (const DType dtype : all_dtypes) {
    const double plain = (dtype == DType::f64 ? chip.f64_rate : chip.f32_rate) * cycles;
    const double tensor = dtype == DType::f32 ? 0 : tensor_rate(chip, dtype) * tensor_cycles(gpu);
    performance.product_rates[static_cast<int>(dtype)] = std::max(plain, tensor);
  }
  return performance;
}

}  // namespace baton::cuda
