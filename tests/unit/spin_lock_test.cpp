#include "core/spin_lock.hpp"

#include <gtest/gtest.h>

#include <mutex>
#include <vector>

namespace baton::test {
namespace {

TEST(SpinLock, KeepsOtherThreadsOutWhileItsHolderSleeps) {
  SpinLock lock;
  int count = 0;
  const auto add_many = [&] {
    for (int turn = 0; turn < 1000; ++turn) {
      const std::scoped_lock held{lock};
      const int before = count;
      if (turn % 250 == 0) std::this_thread::sleep_for(std::chrono::milliseconds{2});
      count = before + 1;
    }
  };
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) thread = std::thread{add_many};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(count, 4000);
}

}  // namespace
}  // namespace baton::test
