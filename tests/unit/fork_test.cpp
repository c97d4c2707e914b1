// Locks, lazy values and background jobs across `fork` and `exit`.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>
#include <vector>

#include "core/background.hpp"
#include "core/lazy.hpp"
#include "core/log.hpp"
#include "core/parallel.hpp"
#include "support/tensors.hpp"

namespace baton::test {
namespace {

using namespace std::chrono_literals;

/// Whether `check` returns true in a forked child, without hanging.
bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

void spin_until_set(const std::atomic<bool>& flag) {
  while (!flag) std::this_thread::sleep_for(100us);
}

void spin_until_fork_is_pending() {
  while (!is_fork_pending()) std::this_thread::sleep_for(100us);
}

TEST(Mutex, KeepsOtherThreadsOutWhileItsHolderSleeps) {
  Mutex mutex;
  int count = 0;
  const auto add_many = [&] {
    for (int turn = 0; turn < 1000; ++turn) {
      const std::scoped_lock lock{mutex};
      const int before = count;
      if (turn % 250 == 0) std::this_thread::sleep_for(2ms);
      count = before + 1;
    }
  };
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) thread = std::thread{add_many};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(count, 4000);
}

TEST(Mutex, DefersLogMessagesUntilTheOutermostIsReleasedAlsoThoseOfHelperThreads) {
  std::atomic<int> messages{0};
  const Logger logger = [&](LogLevel, std::string_view) { ++messages; };
  Mutex outer;
  std::unique_lock lock{outer};
  run_in_parallel(8, [&](int number) {
    Mutex inner;
    const std::scoped_lock nested{inner};
    log_to(logger, LogLevel::info, "{}", number);
    std::this_thread::sleep_for(1ms);
  });
  EXPECT_EQ(messages, 0);
  lock.unlock();
  EXPECT_EQ(messages, 8);
}

TEST(Mutex, DefersTheDestructorOfAWrappedBuffersOwner) {
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = owner;
  Mutex mutex;
  std::unique_lock lock{mutex};
  int* const data = owner.get();
  Buffer::wrap(Device::cpu(), data, sizeof(int), std::move(owner));
  EXPECT_FALSE(watched.expired());
  lock.unlock();
  EXPECT_TRUE(watched.expired());
}

TEST(Fork, WaitsForALockHolderThatItselfWaitsForAnotherThreadsLock) {
  Mutex outer;
  Mutex inner;
  int updates = 0;
  std::atomic<bool> is_held{false};
  std::thread holder{[&] {
    const std::scoped_lock lock{outer};
    ++updates;
    is_held = true;
    spin_until_fork_is_pending();
    std::thread{[&] { const std::scoped_lock nested{inner}; }}.join();
    ++updates;
  }};
  spin_until_set(is_held);
  EXPECT_TRUE(holds_in_child([&] { return outer.try_lock() && inner.try_lock() && updates == 2; }));
  holder.join();
}

TEST(Fork, WaitsForAValueThatIsBeingMade) {
  Lazy<int> value;
  std::atomic<bool> has_begun{false};
  std::thread maker{[&] {
    value.get([&] {
      has_begun = true;
      spin_until_fork_is_pending();
      return 7;
    });
  }};
  spin_until_set(has_begun);
  EXPECT_TRUE(holds_in_child([&] { return value.get([] { return 0; }) == 7; }));
  maker.join();
}

TEST(Fork, WaitsForTheRunningJobAndBothProcessesRunTheQueuedOnesInOrder) {
  std::vector<int> order;
  std::atomic<bool> has_begun{false};
  ASSERT_TRUE(submit_background([&] {
    has_begun = true;
    spin_until_fork_is_pending();
    order.push_back(0);
  }));
  for (const int number : {1, 2}) ASSERT_TRUE(submit_background([&order, number] { order.push_back(number); }));
  spin_until_set(has_begun);
  EXPECT_TRUE(holds_in_child([&] {
    const bool had_only_the_first = order == std::vector{0};
    Tensor::empty({1}, DType::f32, Device::cpu());
    while (!is_background_idle()) std::this_thread::sleep_for(100us);
    return had_only_the_first && order == std::vector{0, 1, 2};
  }));
  wait_for_background();
  EXPECT_EQ(order, (std::vector{0, 1, 2}));
}

TEST(Fork, DoesNotWaitForALoggerThatNeedsALockOfTheForkingThread) {
  std::mutex users_lock;
  std::atomic<bool> is_logging{false};
  const Logger logger = [&](LogLevel, std::string_view) {
    is_logging = true;
    const std::scoped_lock lock{users_lock};
  };
  std::unique_lock lock{users_lock};
  ASSERT_TRUE(submit_background([&] { log_to(logger, LogLevel::info, "tuned"); }));
  spin_until_set(is_logging);
  EXPECT_TRUE(holds_in_child([] {
    wait_for_background();
    return true;
  }));
  lock.unlock();
  wait_for_background();
}

TEST(Fork, LeavesAChildWorkingInTheMiddleOfWarmCalls) {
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
  int children = 0;
  while (children < 100 && holds_in_child(is_right)) ++children;
  is_over = true;
  busy.join();
  EXPECT_EQ(children, 100);
}

TEST(Exit, FinishesTheRunningJobBeforeALibrarysDestructorsAndStartsNoOther) {
  static std::atomic<bool> has_begun{false};
  static std::atomic<int> finished{0};
  const auto exit_in_a_job = [](bool is_from_main_thread) {
    // This stands for the static destructors of a compiler, and ends the child with the verdict.
    std::atexit([] { _exit(finished == 1 ? 0 : 1); });
    if (!is_from_main_thread) register_exit_handler();
    submit_background([] {
      has_begun = true;
      while (submit_background([] { ++finished; })) std::this_thread::sleep_for(1ms);
      ++finished;
    });
    spin_until_set(has_begun);
    std::exit(2);
    return false;
  };
  std::fflush(nullptr);
  EXPECT_TRUE(holds_in_child([&] { return std::async(std::launch::async, exit_in_a_job, false).get(); }));
  EXPECT_TRUE(holds_in_child([&] { return exit_in_a_job(true); }));
}

}  // namespace
}  // namespace baton::test
