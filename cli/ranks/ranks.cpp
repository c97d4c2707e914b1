#include "ranks.hpp"

#include <algorithm>

#include "backend/shared_library.hpp"
#include "core/environment.hpp"
#include "core/text.hpp"

namespace baton::cli {
namespace {

class SingleRank final : public Ranks {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::vector<std::string> all_gather(const std::string& own) override { return {own}; }
  void start_work_queue(std::int64_t count) override { count_ = count; }
  std::int64_t next_item() override { return std::min(next_++, count_); }
  void abort(int /*status*/) override {}

 private:
  std::int64_t count_ = 0;
  std::int64_t next_ = 0;
};

/// How many ranks the launcher started. Open MPI's and MPICH's give the count. Slurm's PMIx may give only the rank, and
/// then this is nothing.
std::optional<std::string> launched_size() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (auto size = environment(name)) return size;
  }
  return environment("PMIX_RANK") ? environment("SLURM_STEP_NUM_TASKS") : "1";
}

}  // namespace

std::unique_ptr<Ranks> join_ranks() {
  const std::optional<std::string> size = launched_size();
  if (size == "1") return std::make_unique<SingleRank>();
  decltype(&baton_join_mpi) join = nullptr;
  try {
    SharedLibrary{std::array<std::string, 1>{"libbaton_mpi.so"}}.bind(join, "baton_join_mpi");
  } catch (const DeviceError& error) {
    fail<Error>("this is one of several MPI ranks, but MPI can't be used: {}. Build Baton where MPI is installed",
                error.what());
  }
  std::unique_ptr<Ranks> ranks{join()};
  // Under another MPI's launcher, MPI_Init succeeds and makes each process a job of its own.
  const bool is_cut_off = ranks->size() == 1 && (size || environment("PMIX_RANK") != "0");
  if (is_cut_off) {
    fail<Error>(
        "the launcher started {} ranks, but Baton's MPI library sees only this one. Use the launcher of the MPI "
        "that Baton was built with: those of Open MPI and MPICH don't mix",
        size.value_or("several"));
  }
  return ranks;
}

}  // namespace baton::cli
