#include "common.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <ranges>

#include "core/clock.hpp"

namespace baton::cli {

void write_to(std::FILE* file, std::string_view name, std::string_view text) {
  if (file == nullptr || std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0)
    fail<Error>("can't write {}: {}", name, std::generic_category().message(errno));
}

int status_for(const std::exception& error) {
  return dynamic_cast<const InvalidArgument*>(&error) != nullptr ? bad_usage : failed;
}

int report_failure(const std::exception& error, const std::string& speaker) {
  print_to_stderr("{}: {}\n", speaker, error.what());
  return status_for(error);
}

std::string first_and_more(const std::vector<std::string>& names) {
  return in_quotes(names.front()) + (names.size() > 1 ? formatted(" and {} more", names.size() - 1) : "");
}

void draw_progress_bar(int64_t done, int64_t total, std::string_view things) {
  constexpr int width = 40;
  constexpr double seconds_between_lines = 10;
  if (isatty(STDERR_FILENO) == 0) {
    static double last_line = now_seconds();
    if (now_seconds() < last_line + seconds_between_lines) return;
    last_line = now_seconds();
    print_to_stderr("baton: {} of {} {}\n", done, total, things);
    return;
  }
  const int64_t filled = width * done / total;
  print_to_stderr("\r[{}{}] {} of {} {}{}", std::string(filled, '#'), std::string(width - filled, ' '), done, total,
                  things, done == total ? "\n" : "");
}

Device device_of(const Request& request) { return request.device.empty() ? Device::best() : Device{request.device}; }

GraphOptions graph_options_of(const Request& request) {
  GraphOptions options{.route = request.route};
  if (request.memory_limit >= 0) options.memory_limit = request.memory_limit;
  if (request.threads > 0) options.threads = request.threads;
  if (request.timeout > 0) options.timeout = std::chrono::duration<double>{request.timeout};
  if (!request.precision.empty()) options.precision = parse_precision(request.precision);
  if (!request.tuning.empty()) options.tuning = parse_tuning(request.tuning);
  return options;
}

Dims parse_sizes(std::string_view text) {
  const auto trimmed = [](std::string_view part, std::string_view before, std::string_view after) {
    part.remove_prefix(std::min(part.find_first_not_of(before), part.size()));
    return part.substr(0, part.find_last_not_of(after) + 1);
  };
  // Users paste shapes as Baton and NumPy print them: [1, 128], (1, 128) and (128,).
  const std::string_view list = trimmed(text, "[( ", "]), \r\n");
  Dims sizes;
  for (const auto part : std::views::split(list, list.find(',') == std::string_view::npos ? 'x' : ',')) {
    const std::string_view digits = trimmed({part.begin(), part.end()}, " ", " ");
    int64_t size = -1;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), size).ptr != digits.data() + digits.size() ||
        size < 0) {
      fail("{} is not a list of sizes, such as 1x3x224x224", in_quotes(text));
    }
    sizes.push_back(size);
  }
  return sizes;
}

Tensors moved_to(const Tensors& tensors, const Device& device) {
  Tensors moved;
  for (const auto& [name, tensor] : tensors) moved.emplace(name, tensor.to(device));
  return moved;
}

double median_seconds(const std::function<void()>& action) {
  constexpr double budget = 0.5;
  constexpr std::size_t fewest = 3;
  constexpr std::size_t most = 2000;
  action();
  std::vector<double> times;
  for (const double end = now_seconds() + budget;
       times.size() < fewest || (times.size() < most && now_seconds() < end);) {
    const double start = now_seconds();
    action();
    times.push_back(now_seconds() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace baton::cli
