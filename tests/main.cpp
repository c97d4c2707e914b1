// Runs the tests with a store of their own, so that they neither see nor change what the user's has remembered.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const auto store = std::filesystem::temp_directory_path() / ("baton-test-store-" + std::to_string(getpid()));
  setenv("BATON_CACHE_DIR", store.c_str(), 1);
  unsetenv("BATON_TUNING");
  const int status = RUN_ALL_TESTS();
  std::error_code ignored;
  std::filesystem::remove_all(store, ignored);
  return status;
}
