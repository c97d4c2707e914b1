// The processes that share a job. MPI stays in a library of its own, so that the command starts without it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace baton::cli {

class Ranks {
 public:
  virtual ~Ranks() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// A collective: every rank calls it, and gets each rank's text. It sleeps while it waits.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;

  /// After this, `next_item` gives each number below `count` to exactly one rank. Each rank must keep calling it until
  /// it returns `count`, from one thread at a time, and may meanwhile call nothing else but `abort`.
  virtual void start_work_queue(std::int64_t count) = 0;
  virtual std::int64_t next_item() = 0;

  /// Ends the other ranks, and with them this one.
  virtual void abort(int status) = 0;
};

/// The ranks that mpirun or srun started, or else this process alone. Throws Error under the wrong MPI's launcher.
std::unique_ptr<Ranks> join_ranks();

}  // namespace baton::cli

/// What the MPI library exports.
extern "C" [[gnu::visibility("default")]] baton::cli::Ranks* baton_join_mpi();
