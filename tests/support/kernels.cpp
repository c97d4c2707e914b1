#include "support/kernels.hpp"

#include <algorithm>

namespace baton::test {
namespace {

constexpr const char* cuda_source = R"(
__global__ void blend(const float* x, float* y, int count, float factor, float keep) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = x[i] * factor + (keep == 0 ? 0 : y[i] * keep);
})";

constexpr const char* metal_source = R"(
kernel void blend(device const float* x [[buffer(0)]], device float* y [[buffer(1)]], constant int& count [[buffer(2)]],
                  constant float& factor [[buffer(3)]], constant float& keep [[buffer(4)]],
                  uint i [[thread_position_in_grid]]) {
  if (int(i) < count) y[i] = x[i] * factor + (keep == 0 ? 0 : y[i] * keep);
})";

void blend_on_host(const KernelGroup& group) {
  const auto* x = group.tensor<const float>(0);
  auto* y = group.tensor<float>(1);
  const auto keep = group.scalar<float>(4);
  const std::int64_t first = group.index.x * group.threads.x;
  for (std::int64_t i = first; i < std::min<std::int64_t>(first + group.threads.x, group.scalar<int>(2)); ++i) {
    y[i] = (x[i] * group.scalar<float>(3)) + (keep == 0 ? 0 : y[i] * keep);
  }
}

}  // namespace

Kernel blend_kernel(const Device& device) {
  if (device == Device::cpu()) return {"blend", 5, blend_on_host};
  return {device, "blend", device.id().starts_with("cuda") ? cuda_source : metal_source};
}

}  // namespace baton::test
