#include "core/threads/thread_pool.hpp"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <ctime>
#include <thread>
#include <vector>

#include "core/clock.hpp"
#include "core/threads/float_mode.hpp"
#include "cpu/machine.hpp"

namespace baton::cpu {
namespace {

constexpr ThreadBudget four{4, 4};

bool runs_each_task_once(ThreadBudget budget, int64_t tasks) {
  std::vector<int> runs(tasks);
  parallel_for(budget, tasks, [&](int64_t task) { ++runs[task]; });
  return std::ranges::count(runs, 1) == tasks;
}

/// Runs `body` on each thread, all at the same time. It returns false if some never came.
template <class Body>
bool meet(ThreadBudget budget, const Body& body) {
  std::atomic<int> arrived{0};
  std::atomic<bool> has_met{true};
  const double deadline = now_seconds() + 20;
  parallel_region(budget, budget.size, [&](TaskRange& range) {
    for ([[maybe_unused]] const int64_t task : range) {
      for (++arrived; arrived < budget.size && now_seconds() < deadline;) std::this_thread::yield();
      if (arrived < budget.size) has_met = false;
      body(range.thread());
    }
  });
  return has_met;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int64_t tasks : {0, 1, 2, 3, 5, 129, 100003}) EXPECT_TRUE(runs_each_task_once(four, tasks)) << tasks;
}

TEST(ThreadPool, GivesEachThreadItsOwnIndex) {
  std::array<int, 4> visits{};
  ASSERT_TRUE(meet(four, [&](int thread) { ++visits.at(thread); }));
  EXPECT_EQ(visits, (std::array{1, 1, 1, 1}));
}

/// Each thread's product of two numbers.
std::array<float, 4> products_of(float left, float right) {
  std::array<float, 4> products{};
  const volatile float opaque = left;
  EXPECT_TRUE(meet(four, [&](int thread) { products.at(thread) = opaque * right; }));
  return products;
}

TEST(ThreadPool, WorkersRoundAsTheCallerDoes) {
  const auto all = [](float value) { return std::array{value, value, value, value}; };
  constexpr float next = 1 + 0x1p-23F;
  EXPECT_EQ(products_of(next, next), all(1 + 0x2p-23F));
  std::fesetround(FE_UPWARD);
  const std::array upward = products_of(next, next);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(upward, all(1 + 0x3p-23F));
  EXPECT_EQ(products_of(next, next), all(1 + 0x2p-23F));
}

TEST(ThreadPool, WorkersFlushSubnormalsWhenTheCallerDoes) {
#if defined(__x86_64__)
  constexpr unsigned flush_to_zero = 0x8040;
#else
  constexpr unsigned flush_to_zero = 1U << 24;
#endif
  const FloatMode usual = FloatMode::current();
  ASSERT_EQ(usual, FloatMode{});
  EXPECT_EQ(std::ranges::count(products_of(0x1p-100F, 0x1p-40F), 0x1p-140F), 4);
  FloatMode{usual.bits | flush_to_zero}.install();
  const std::array flushed = products_of(0x1p-100F, 0x1p-40F);
  usual.install();
  EXPECT_EQ(std::ranges::count(flushed, 0.0F), 4);
  EXPECT_EQ(std::ranges::count(products_of(0x1p-100F, 0x1p-40F), 0x1p-140F), 4);
}

#if defined(__linux__) && !defined(__SANITIZE_THREAD__)
int allowed_processors() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

enum class AfterBinding : std::uint8_t { same_cores, other_cores, not_bound };

/// In a child process, which is first confined to one processor if asked: has OpenMP bind the main thread, and reports
/// whether Baton's thread count and its workers' affinity are still what they were before.
AfterBinding bind_by_openmp(bool is_confined) {
  const pid_t child = fork();
  if (child != 0) {
    int status = -1;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? static_cast<AfterBinding>(WEXITSTATUS(status)) : AfterBinding::other_cores;
  }
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  if (is_confined) sched_setaffinity(0, sizeof one, &one);
  unsetenv("BATON_THREADS");
  const int processors = allowed_processors();
  const int threads = detect_machine().threads;
  setenv("OMP_PROC_BIND", "true", 1);
  if (dlopen("libgomp.so.1", RTLD_NOW) == nullptr || allowed_processors() != 1)
    _exit(static_cast<int>(AfterBinding::not_bound));
  std::array<int, 2> of_threads{};
  meet({2, 2}, [&](int thread) { of_threads.at(thread) = allowed_processors(); });
  const bool is_same = detect_machine().threads == threads && of_threads == std::array{1, processors};
  _exit(static_cast<int>(is_same ? AfterBinding::same_cores : AfterBinding::other_cores));
}

TEST(ThreadPool, UsesTheProcessCoresInAForkWhoseMainThreadOpenMpHasPinned) {
  if (allowed_processors() < 2) GTEST_SKIP() << "needs two processors";
  const AfterBinding outcome = bind_by_openmp(false);
  if (outcome == AfterBinding::not_bound) GTEST_SKIP() << "libgomp is missing, or was loaded before";
  EXPECT_EQ(outcome, AfterBinding::same_cores);
  EXPECT_EQ(bind_by_openmp(true), AfterBinding::same_cores);
}
#endif

TEST(ThreadPool, RethrowsAWorkersExceptionAndGoesOn) {
  const auto fail_in_a_worker = [](int thread) {
    if (thread == 2) throw std::out_of_range{"thread 2"};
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
