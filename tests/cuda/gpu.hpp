// The machine's GPU for the tests that need one, and descriptions of others for those that don't.
#pragma once

#include <gtest/gtest.h>

#include "cuda/cuda.hpp"
#include "cuda/routes/own.hpp"

namespace baton::cuda {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (found().devices.empty()) GTEST_SKIP() << found().why_none;
  }

  static Backend& backend() { return *found().devices.front(); }

 private:
  static const Discovery& found() {
    static const Discovery discovery = discover();
    return discovery;
  }
};

inline Gpu described_gpu(int version) {
  const int64_t shared_kib = version == 75 ? 64 : version == 80 ? 163 : version == 90 || version == 100 ? 227 : 99;
  return {.name = "described",
          .version = version,
          .multiprocessors = 132,
          .clock_rate = 1.98e9,
          .memory_bandwidth = 3.35e12,
          .memory_bytes = int64_t{80} << 30,
          .cache_bytes = 50 << 20,
          .shared_bytes = shared_kib << 10};
}

inline KernelSequence kernels_of(const Gpu& gpu, const Problem& problem, const Candidate& candidate,
                                 bool prints = true) {
  return candidate.write(spec_for(gpu, problem, candidate.form, prints));
}

}  // namespace baton::cuda
