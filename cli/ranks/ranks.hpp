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

  /// Every rank calls it, and gets what each gave. It sleeps while it waits.
  virtual std::vector<std::string> all_gather(const std::string& own) = 0;

  /// Calls to `take` on all ranks then give each number below `count` once. Each rank takes until it gets `count`, on
  /// one thread at a time, and calls nothing else but `abort` meanwhile.
  virtual void start_work_queue(std::int64_t count) = 0;
  virtual std::int64_t next_item() = 0;

  /// Ends the other ranks, and with them this one.
  virtual void abort(int status) = 0;
};

/// Those of mpirun or srun, or else this process alone.
std::unique_ptr<Ranks> join_ranks();

}  // namespace baton::cli

/// What the MPI library exports.
extern "C" [[gnu::visibility("default")]] baton::cli::Ranks* baton_join_mpi();
