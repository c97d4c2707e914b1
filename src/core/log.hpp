// The library's side of logging.
#pragma once

#include "baton/log.hpp"
#include "core/text.hpp"

namespace baton {

/// Sends to `logger`, or to the process's logger if that is empty. Inside a critical section, delivery is deferred
/// until the section ends.
void send_log(const Logger& logger, LogLevel level, std::string_view message);

/// Destructors and Baton's own threads log too, so running out of memory drops the message instead of throwing.
template <class... Values>
void log_to(const Logger& logger, LogLevel level, Pattern<Values...> pattern, const Values&... values) {
  try {
    send_log(logger, level, formatted<Values...>(pattern, values...));
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
}

template <class... Values>
void log_message(LogLevel level, Pattern<Values...> pattern, const Values&... values) {
  log_to<Values...>({}, level, pattern, values...);
}

}  // namespace baton
