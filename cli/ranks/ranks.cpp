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

/// Open MPI and MPICH give the count. Slurm's PMIx only gives the rank.
bool is_one_of_several() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const auto size = environment(name)) return *size != "1";
  }
  return environment("PMIX_RANK").has_value();
}

}  // namespace

std::unique_ptr<Ranks> join_ranks() {
  if (!is_one_of_several()) return std::make_unique<SingleRank>();
  decltype(&baton_join_mpi) join = nullptr;
  try {
    SharedLibrary{std::array<std::string, 1>{"libbaton_mpi.so"}}.bind(join, "baton_join_mpi");
  } catch (const DeviceError& error) {
    fail<Error>("this is one of several MPI ranks, but MPI can't be used: {}. Build Baton where MPI is installed",
                error.what());
  }
  return std::unique_ptr<Ranks>{join()};
}

}  // namespace baton::cli
