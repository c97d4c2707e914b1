// The queue for slow work that no call should wait for, such as compiling and tuning.
//
// One worker thread runs the jobs in the order of submission, and ends when there are none. A job is a critical
// section, so it must not call a user's code. Its log messages are delivered after it returns.
//
// Fork: a fork waits for the running job, so keep each job short. The queued jobs stay queued in both processes, and
// the child goes on with them when it first uses Baton. So every job that was accepted runs once in each process.
//
// Exit: the running job finishes before any library's static destructors run, and the queued jobs are abandoned.
#pragma once

#include <functional>

namespace baton {

/// Queues `job`. An exception from the job is logged. Returns false, and drops the job, if the process is exiting or
/// has no memory or thread for it. A job may submit others.
bool submit_background(std::function<void()> job) noexcept;

/// Whether no job is queued or running. It takes no lock.
bool is_background_idle() noexcept;

/// Waits until no job is queued or running, and their log messages are delivered. Hold no Mutex while calling it.
void wait_for_background();

/// Waits for the running job, and stops the queue permanently. Called at exit.
void shut_down_background();

/// Exit handlers run newest first. Call this after loading a library that jobs use, so that the shutdown comes before
/// that library's static destructors.
void register_exit_handler() noexcept;

}  // namespace baton
