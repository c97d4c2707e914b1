#include "core/spin_lock.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <mutex>
#include <thread>
#include <vector>

#include "support/tensors.hpp"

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

TEST(SpinLock, IsFreeInAChildThatWasForkedInTheMiddleOfWarmCalls) {
  const Tensor x = Tensor::full({16}, -1, DType::f32);
  Graph graph{"g", Device::cpu(), {.tuning = Tuning::off}};
  graph.output("y", abs(graph.input("x", {16})));
  graph.build();
  const auto is_right = [&] {
    return *abs(x, {.tuning = Tuning::off}).data<float>() == 1 && *graph.run({{"x", x}}).at("y").data<float>() == 1;
  };
  ASSERT_TRUE(is_right());
  std::atomic<bool> is_over{false};
  std::thread busy{[&] {
    while (!is_over) is_right();
  }};
  int status = 0;
  for (int turn = 0; turn < 100 && status == 0; ++turn) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(is_right() ? 0 : 1);
    }
    waitpid(child, &status, 0);
  }
  is_over = true;
  busy.join();
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace baton::test
