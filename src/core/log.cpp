#include "core/log.hpp"

#include <array>
#include <cstdio>
#include <memory>
#include <mutex>

#include "core/environment.hpp"

namespace baton {
namespace {

constexpr std::array<std::string_view, 4> level_names{"debug", "info", "warning", "error"};

struct ProcessLogger {
  std::mutex mutex;
  std::shared_ptr<const Logger> logger;
};

// Never destroyed, because destructors of other statics may still log.
ProcessLogger& process_logger() {
  static auto* const instance = new ProcessLogger;
  return *instance;
}

void print_if_asked(LogLevel level, std::string_view message) {
  static const auto lowest =
      std::ranges::find(level_names, environment("BATON_LOG").value_or("")) - level_names.begin();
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
  if (logger) return logger(level, message);
  std::unique_lock lock{process_logger().mutex};
  const auto shared = process_logger().logger;
  lock.unlock();
  if (shared) return (*shared)(level, message);
  print_if_asked(level, message);
}

}  // namespace baton
