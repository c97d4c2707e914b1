#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/environment.hpp"
#include "core/threads/control_groups.hpp"
#include "cpu/support.hpp"

namespace baton::cpu {
namespace {

namespace fs = std::filesystem;

/// What is detected while a variable has a value.
Machine detected_with(const char* name, const std::string& value) {
  const std::string before = environment(name).value_or("");
  setenv(name, value.c_str(), 1);
  const Machine machine = detect_machine();
  setenv(name, before.c_str(), 1);
  return machine;
}

TEST(Machine, EachInstructionSetCanBeForced) {
  for (const Kernels* kernels : supported_kernels()) {
    EXPECT_EQ(detected_with("BATON_CPU_ISA", std::string{kernels->name}).kernels, kernels);
  }
  EXPECT_EQ(detected_with("BATON_CPU_ISA", "mmx").kernels, supported_kernels().front());
}

TEST(Machine, ObeysAThreadCountOnlyIfItIsOne) {
  EXPECT_EQ(detected_with("BATON_THREADS", "7").threads, 7);
  const int usual = detected_with("BATON_THREADS", "").threads;
  for (const char* bad : {"0", "-3", "77x", "many", "100000", "99999999999999999999999"}) {
    EXPECT_EQ(detected_with("BATON_THREADS", bad).threads, usual) << bad;
  }
}

#if defined(__linux__)
TEST(Machine, UsesOnlyTheCoresOfItsAffinityMask) {
  cpu_set_t before;
  cpu_set_t one{};
  ASSERT_EQ(sched_getaffinity(0, sizeof(before), &before), 0);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
  EXPECT_EQ(detected_with("BATON_THREADS", "").threads, 1);
  sched_setaffinity(0, sizeof(before), &before);
}
#endif

class Container : public testing::Test {
 protected:
  ~Container() override { fs::remove_all(root); }

  void write(const fs::path& file, const char* text) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream{root / file} << text;
  }

  ControlGroups groups(const char* membership) const { return {membership, root}; }

  const fs::path root = fs::temp_directory_path() / ("baton-test-groups-" + std::to_string(getpid()));
};

TEST_F(Container, TheTightestLimitAboveTheProcessHolds) {
  write("cpu.max", "max 100000\n");
  write("pod/cpu.max", "250000 100000\n");
  write("pod/app/cpu.max", "800000 100000\n");
  EXPECT_EQ(groups("0::/pod/app\n").cores(), 3);
  EXPECT_EQ(groups("0::/\n").cores(), std::nullopt);
}

TEST_F(Container, MemoryIsLimitedInBothVersions) {
  write("pod/memory.max", "5000\n");
  write("pod/app/memory.max", "max\n");
  write("memory/docker/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(groups("0::/pod/app\n").memory_bytes(), 5000);
  EXPECT_EQ(groups("5:memory:/docker\n4:cpu:/\n").memory_bytes(), 7000);
  EXPECT_EQ(groups("0::/\n").memory_bytes(), std::nullopt);
}

TEST_F(Container, TheFirstVersionIsReadToo) {
  write("cpu/cpu.cfs_quota_us", "50000\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(groups("5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n").cores(), 1);
  write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(groups("4:cpu,cpuacct:/docker/1\n").cores(), std::nullopt);
}

}  // namespace
}  // namespace baton::cpu
