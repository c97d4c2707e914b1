// Picks storage by how it is used, and counts the copies saved.
#include <algorithm>
#include <baton/baton.hpp>
#include <iostream>
#include <vector>

int main() try {
  using baton::UsagePattern;
  const baton::MemoryAdvisor advisor;
  std::cout << advisor.device_info().hardware << (advisor.is_apple_silicon() ? ", Apple silicon" : "")
            << (advisor.is_unified_memory() ? ", unified memory\n" : ", separate memory\n")
            << "Streamed data should be " << to_string(advisor.best_mode(UsagePattern::streaming))
            << ", which gains a factor of " << advisor.estimate_gain(4096, UsagePattern::streaming)
            << ".\nPinned data is " << to_string(advisor.best_mode(baton::MemoryOptions{.pinned = true})) << ".\n";

  const baton::Tensor frame{advisor.allocate(4096, UsagePattern::streaming), baton::DType::f32, {1024}};
  std::fill_n(frame.data<float>(), 1024, 2);
  advisor.track_zero_copy(4096);

  std::vector<float> result(1024);
  // The registration is a temporary. Its destructor waits for the device at the end of this statement.
  baton::multiply(frame, 3,
                  {.out = baton::Tensor{advisor.register_host(result.data(), 4096), baton::DType::f32, {1024}}});

  const baton::MemoryStatistics statistics = advisor.statistics();
  std::cout << statistics.zero_copy_operations << " uses without a copy saved " << statistics.saved_microseconds
            << " µs.\n";
  return result.back() == 6 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
