// The subcommands. Each prints its report and returns the exit status, or throws.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <vector>

namespace baton::cli {

/// Every flag, as it was typed. An empty one was not given.
struct Request {
  std::vector<std::string> subject;  ///< A model's path, or an op and its sizes.
  bool json = false;
  std::string device;
  std::string precision;
  std::string tuning;
  std::string route;
  std::vector<std::string> shapes;
  std::vector<std::string> inputs;
  std::int64_t memory_limit = -1;
  double timeout = 0;
  int threads = 0;
  std::string input_folder;
  std::string output_dir;
  std::string trace;
  bool once = false;
  bool check = false;
  bool brief = false;
  bool steps = false;

  std::string dtype = "f32";
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t groups = 1;

  std::string only;
  std::uint32_t random_cases = 0;
  std::uint64_t seed = 0;
  bool clear = false;
  std::int64_t trim_bytes = -1;
};

inline constexpr int failed = 1;
inline constexpr int bad_usage = 2;

int status_for(const std::exception& error);
/// Prints the error, and gives its status.
int report_failure(const std::exception& error, const std::string& speaker = "baton");

int list_devices(const Request& request);
int describe_model(const Request& request);
int run_model(const Request& request);
int score_folder(const Request& request);
int run_demo(const Request& request);
int explain(const Request& request);
int tune(const Request& request);
int check(const Request& request);
int manage_cache(const Request& request);

}  // namespace baton::cli
