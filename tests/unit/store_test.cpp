#include "core/store.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "baton/error.hpp"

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

// The file is named XXH3-128(key). It holds XXH3-128(name + XXH3-128(value)) in hexadecimal, and then the value.
TEST_F(Stores, OpenAnEntryOfVersion1) {
  const fs::path entry = folder / "v1/routes/a4bdf4e564564cf8bbea0d63a05165e3";
  fs::create_directories(entry.parent_path());
  std::ofstream{entry} << "457efa8b42f899c99477a7a3cdc265ccvalue";
  fs::permissions(entry, fs::perms::owner_read);
  EXPECT_EQ(store.get("routes", "key"), "value");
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

TEST_F(Stores, AreTheirUsersAloneAndIgnoreWhatOthersCouldWrite) {
  const mode_t before = umask(0);
  store.put("kernels", "key", "code");
  umask(before);
  const auto is_private = [](const fs::path& path) {
    return (fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all)) == fs::perms::none;
  };
  EXPECT_TRUE(is_private(folder));
  for (const auto& entry : fs::recursive_directory_iterator{folder}) EXPECT_TRUE(is_private(entry)) << entry;
  fs::permissions(files().at(0), fs::perms::others_read, fs::perm_options::add);
  EXPECT_EQ(store.get("kernels", "key"), "code");
  fs::permissions(files().at(0), fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(store.get("kernels", "key"), std::nullopt);
}

TEST_F(Stores, TakeNoEntryForAnotherAndWaitOnNoPipe) {
  store.put("routes", "first", "value");
  const fs::path first = files().at(0);
  fs::rename(first, folder / "aside");
  store.put("routes", "second", "other");
  fs::rename(fs::directory_iterator { first.parent_path() } -> path(), first);
  EXPECT_EQ(store.get("routes", "first"), std::nullopt);
  fs::remove(first);
  ASSERT_EQ(mkfifo(first.c_str(), 0600), 0);
  EXPECT_EQ(store.get("routes", "first"), std::nullopt);
}

TEST_F(Stores, OnAFullDiskKeepWhatTheyHadAndLeaveNoScraps) {
  store.put("routes", "key", "old");
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit full{100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  store.put("routes", "key", std::string(1000, 'n'));
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(store.get("routes", "key"), "old");
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Stores, ThatAreShippedReadOnlyStillAnswer) {
  store.put("routes", "key", "shipped");
  const auto set_modes = [&](int mode) {
    fs::permissions(folder, static_cast<fs::perms>(mode));
    for (const auto& entry : fs::recursive_directory_iterator{folder})
      fs::permissions(entry, static_cast<fs::perms>(mode));
  };
  set_modes(0555);
  // Root ignores file modes, so the test runs as another user.
  constexpr uid_t nobody = 65534;
  const bool is_root = geteuid() == 0;
  ASSERT_TRUE(!is_root || seteuid(nobody) == 0);
  store.put("routes", "key", "new");
  EXPECT_EQ(store.get("routes", "key"), "shipped");
  EXPECT_THROW(store.require_writable(), Error);
  ASSERT_TRUE(!is_root || seteuid(0) == 0);
  set_modes(0700);
}

TEST_F(Stores, HandWhatWasUsedLatelyToAnother) {
  store.put("routes", "stale", "1");
  store.put("routes", "read", "2");
  const auto now = fs::file_time_type::clock::now();
  for (const fs::path& file : files()) fs::last_write_time(file, now - std::chrono::hours{1});
  store.get("routes", "read");
  store.put("kernels", "written", "two\nlines");
  const Store other{folder / "other"};
  other.unpack(store.pack(now - std::chrono::minutes{1}));
  EXPECT_EQ(other.get("routes", "stale"), std::nullopt);
  EXPECT_EQ(other.get("routes", "read"), "2");
  EXPECT_EQ(other.get("kernels", "written"), "two\nlines");
}

TEST_F(Stores, ClearWhatAKilledWriterLeftButNoFileOfTheUsers) {
  store.put("routes", "key", "value");
  const fs::path routes = files().at(0).parent_path();
  for (const char* name : {".0123456789abcdef.partial", "thesis.partial"}) std::ofstream{routes / name} << "text";
  store.trim(0);
  EXPECT_EQ(files(), std::vector{routes / "thesis.partial"});
}

TEST_F(Stores, StayWithinTheirLimit) {
  const Store small{folder, 100'000};
  for (int i = 0; i < 100; ++i) small.put("kernels", std::to_string(i), std::string(10'000, 'k'));
  EXPECT_LE(small.usage().at("kernels").bytes, 120'000);
  EXPECT_TRUE(small.get("kernels", "99"));
}

}  // namespace
}  // namespace baton
