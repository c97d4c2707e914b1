#include "core/log.hpp"

#include <array>
#include <cstdio>
#include <memory>

#include "core/environment.hpp"
#include "core/lazy.hpp"

namespace baton {
namespace {

constexpr std::array<std::string_view, 4> level_names{"debug", "info", "warning", "error"};

struct ProcessLogger {
  Mutex mutex;
  std::shared_ptr<const Logger> logger;
};

ProcessLogger& process_logger() {
  return once([] { return ProcessLogger{}; });
}

void print_if_asked(LogLevel level, std::string_view message) {
  const auto lowest =
      once([] { return std::ranges::find(level_names, environment("BATON_LOG").value_or("")) - level_names.begin(); });
  if (static_cast<int>(level) >= lowest) std::fputs(formatted("baton {}: {}\n", level, message).c_str(), stderr);
}

}  // namespace

std::string_view to_string(LogLevel level) { return level_names.at(static_cast<int>(level)); }

void set_logger(Logger logger) {
  auto shared = logger ? std::make_shared<const Logger>(std::move(logger)) : nullptr;
  const std::scoped_lock lock{process_logger().mutex};
  process_logger().logger.swap(shared);
}

void send_log(const Logger& logger, LogLevel level, std::string_view message) {
  if (is_in_critical_section())
    return run_outside_locks([logger, level, text = std::string{message}] { log_to(logger, level, "{}", text); });
  if (logger) return logger(level, message);
  std::unique_lock lock{process_logger().mutex};
  const auto shared = process_logger().logger;
  lock.unlock();
  if (shared) return (*shared)(level, message);
  print_if_asked(level, message);
}

}  // namespace baton
