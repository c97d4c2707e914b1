// Baton never prints on its own. Its messages go to a logger that the caller sets.
#pragma once

#include <functional>
#include <string_view>

#pragma GCC visibility push(default)
namespace baton {

enum class LogLevel { debug, info, warning, error };

/// Any thread may call it, and several at once. It must not throw. Baton holds none of its locks during the call.
using Logger = std::function<void(LogLevel, std::string_view)>;

/// Sets the logger of everything that was not given its own. With none set, messages are dropped, unless the
/// environment variable BATON_LOG names a level: then those of that level and above go to standard error.
void set_logger(Logger logger);

std::string_view to_string(LogLevel level);

}  // namespace baton
#pragma GCC visibility pop
