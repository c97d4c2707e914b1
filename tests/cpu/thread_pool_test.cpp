#include "cpu/thread_pool.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <ctime>
#include <thread>
#include <vector>

#include "core/clock.hpp"

namespace baton::cpu {
namespace {

constexpr ThreadBudget four{4, 4};

bool runs_each_task_once(ThreadBudget budget, int64_t tasks) {
  std::vector<int> runs(tasks);
  parallel_for(budget, tasks, [&](int64_t task) { ++runs[task]; });
  return std::ranges::count(runs, 1) == tasks;
}

/// Runs `body` in each seat, all at the same time. It returns false if some never came.
template <class Body>
bool meet(ThreadBudget budget, const Body& body) {
  std::atomic<int> arrived{0};
  std::atomic<bool> has_met{true};
  const double deadline = now_seconds() + 20;
  parallel_region(budget, budget.size, [&](TaskRange& share) {
    for ([[maybe_unused]] const int64_t task : share) {
      for (++arrived; arrived < budget.size && now_seconds() < deadline;) std::this_thread::yield();
      if (arrived < budget.size) has_met = false;
      body(share.thread());
    }
  });
  return has_met;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int64_t tasks : {0, 1, 2, 3, 5, 129, 100003}) EXPECT_TRUE(runs_each_task_once(four, tasks)) << tasks;
}

TEST(ThreadPool, GivesEachThreadItsOwnSeat) {
  std::array<int, 4> sitters{};
  ASSERT_TRUE(meet(four, [&](int thread) { ++sitters.at(thread); }));
  EXPECT_EQ(sitters, (std::array{1, 1, 1, 1}));
}

TEST(ThreadPool, RethrowsAWorkersExceptionAndGoesOn) {
  const auto fail_in_a_worker = [](int thread) {
    if (thread == 2) throw std::out_of_range{"seat 2"};
  };
  EXPECT_THROW(meet(four, fail_in_a_worker), std::out_of_range);
  EXPECT_TRUE(runs_each_task_once(four, 100));
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  std::atomic<int> wrong{0};
  std::vector<std::thread> callers(6);
  for (std::thread& caller : callers) {
    caller = std::thread{[&] {
      for (int job = 0; job < 2000; ++job) wrong += runs_each_task_once({3, 8}, job % 50) ? 0 : 1;
    }};
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(wrong, 0);
}

TEST(ThreadPool, TasksMayShareTasksOfTheirOwn) {
  std::atomic<int> right{0};
  parallel_for(four, 20, [&](int64_t /*task*/) { right += runs_each_task_once(four, 50) ? 1 : 0; });
  EXPECT_EQ(right, 20);
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ASSERT_TRUE(meet(four, [](int /*thread*/) {}));
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds{100});
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50);
  EXPECT_TRUE(meet(four, [](int /*thread*/) {}));
}

TEST(ThreadPool, StartsNewThreadsInTheChildOfAFork) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer can't start threads after a fork";
#endif
  ASSERT_TRUE(meet(four, [](int /*thread*/) {}));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) _exit(meet(four, [](int /*thread*/) {}) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(meet(four, [](int /*thread*/) {}));
}

}  // namespace
}  // namespace baton::cpu
