// The library's side of logging.
#pragma once

#include "baton/log.hpp"
#include "core/text.hpp"

namespace baton {

/// Sends to `logger`, or to the process's logger if that is empty.
void send_log(const Logger& logger, LogLevel level, std::string_view message);

template <class... Values>
void log_to(const Logger& logger, LogLevel level, Pattern<Values...> pattern, const Values&... values) {
  send_log(logger, level, formatted<Values...>(pattern, values...));
}

template <class... Values>
void log_message(LogLevel level, Pattern<Values...> pattern, const Values&... values) {
  send_log({}, level, formatted<Values...>(pattern, values...));
}

}  // namespace baton
