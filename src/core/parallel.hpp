// Slow, independent jobs such as compiling, spread over short-lived threads. Short work uses the thread pool
// instead.
#pragma once

#include <functional>

namespace baton {

/// Calls `job` with each number below `count`. Once all have ended, it rethrows the first exception, if any.
void run_in_parallel(int count, const std::function<void(int)>& job);

}  // namespace baton
