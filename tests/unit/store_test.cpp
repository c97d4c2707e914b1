#include "core/store.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

namespace baton {
namespace {

namespace fs = std::filesystem;

class Stores : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator{folder}) {
      if (entry.is_regular_file()) found.push_back(entry);
    }
    return found;
  }

  fs::path folder = fs::temp_directory_path() / ("baton-store-test-" + std::to_string(getpid()));
  Store store{folder};
};

TEST_F(Stores, KeepWhatFourProcessesWriteAtOnce) {
  for (int process = 0; process < 4; ++process) {
    if (fork() != 0) continue;
    for (int i = 0; i < 50; ++i) {
      store.put("routes", std::to_string((process * 50) + i), "own");
      store.put("routes", "shared", std::string(10000, static_cast<char>('a' + process)));
    }
    _exit(0);
  }
  while (wait(nullptr) > 0) {
  }
  for (int i = 0; i < 200; ++i) EXPECT_EQ(store.get("routes", std::to_string(i)), "own");
  const std::string shared = store.get("routes", "shared").value();
  EXPECT_EQ(shared, std::string(10000, shared.front()));
}

TEST_F(Stores, TreatADamagedEntryAsAMiss) {
  for (const int cut : {1, 20, 1000}) {
    store.put("routes", "key", std::string(100, 'v'));
    const fs::path file = files().at(0);
    fs::resize_file(file, std::max<int>(static_cast<int>(fs::file_size(file)) - cut, 0));
    EXPECT_EQ(store.get("routes", "key"), std::nullopt);
  }
  store.put("routes", "key", std::string(100, 'v'));
  std::fstream{files().at(0), std::ios::in | std::ios::out}.seekp(-1, std::ios::end).put('w');
  EXPECT_EQ(store.get("routes", "key"), std::nullopt);
}

TEST_F(Stores, ThatCannotBeWrittenOnlyMiss) {
  std::ofstream{folder} << "a file, where the folder should be";
  store.put("routes", "key", "value");
  EXPECT_EQ(store.get("routes", "key"), std::nullopt);
}

TEST_F(Stores, StayWithinTheirLimit) {
  const Store small{folder, 100'000};
  for (int i = 0; i < 100; ++i) small.put("kernels", std::to_string(i), std::string(10'000, 'k'));
  EXPECT_LE(small.usage().at("kernels").bytes, 120'000);
  EXPECT_TRUE(small.get("kernels", "99"));
}

}  // namespace
}  // namespace baton
