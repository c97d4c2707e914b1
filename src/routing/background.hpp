// Slow work that no call should wait for: compiling, and setting up a contest.
#pragma once

#include <functional>

namespace baton {

/// Starts `job` on a thread of its own and returns true, unless a job is still running. What it throws is logged.
bool try_in_background(std::function<void()> job);
void wait_for_background();

}  // namespace baton
