// Ranks over MPI. A thread of rank 0 serves the work queue, so requests are answered at once while that rank computes.
// A one-sided atomic counter would be simpler, but over TCP it makes progress only when its owner next calls MPI.
#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "../ranks.hpp"

namespace baton::cli {
namespace {

constexpr int coordinator = 0;
constexpr int tag = 0;

class MpiRanks final : public Ranks {
 public:
  MpiRanks() {
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    if (level < MPI_THREAD_SERIALIZED) throw std::runtime_error{"this MPI can't be called from several threads"};
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }
  MpiRanks(const MpiRanks&) = delete;
  MpiRanks& operator=(const MpiRanks&) = delete;
  ~MpiRanks() override { MPI_Finalize(); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::vector<std::string> all_gather(const std::string& own) override {
    if (dispatcher_.joinable()) dispatcher_.join();
    const int length = static_cast<int>(own.size());
    std::vector<int> lengths(size_);
    complete([&](MPI_Request* request) {
      MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, MPI_COMM_WORLD, request);
    });
    std::vector<int> starts(size_);
    std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
    std::string all(starts.back() + lengths.back(), '\0');
    MPI_Allgatherv(own.data(), length, MPI_CHAR, all.data(), lengths.data(), starts.data(), MPI_CHAR, MPI_COMM_WORLD);
    std::vector<std::string> parts(size_);
    for (int rank = 0; rank < size_; ++rank) parts[rank] = all.substr(starts[rank], lengths[rank]);
    return parts;
  }

  void start_work_queue(std::int64_t count) override {
    count_ = count;
    if (rank_ == coordinator) dispatcher_ = std::thread{&MpiRanks::answer_requests, this};
  }

  std::int64_t next_item() override {
    if (rank_ == coordinator) return next_number();
    std::int64_t number = 0;
    complete([&](MPI_Request* request) { MPI_Isend(nullptr, 0, MPI_CHAR, coordinator, tag, MPI_COMM_WORLD, request); });
    complete(
        [&](MPI_Request* request) { MPI_Irecv(&number, 1, MPI_INT64_T, coordinator, tag, MPI_COMM_WORLD, request); });
    return number;
  }

  void abort(int status) override {
    mutex_.lock();
    MPI_Abort(MPI_COMM_WORLD, status);
  }

 private:
  std::int64_t next_number() { return std::min(next_++, count_); }

  /// Starts a request and waits for it. MPI_Wait would spin on a core that another rank needs, so this polls,
  /// sleeping for a quarter of the time waited so far. Each rank requests one input ahead, which hides that delay.
  template <class Start>
  MPI_Status complete(const Start& start) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds shortest_nap{250};
    constexpr std::chrono::milliseconds longest_nap{10};
    const Clock::time_point began = Clock::now();
    std::unique_lock lock{mutex_};
    MPI_Request request = MPI_REQUEST_NULL;
    start(&request);
    MPI_Status status{};
    for (int is_done = 0;; lock.lock()) {
      MPI_Test(&request, &is_done, &status);
      if (is_done != 0) return status;
      lock.unlock();
      std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - began) / 4, shortest_nap, longest_nap));
    }
  }

  void answer_requests() {
    for (int takers = size_ - 1; takers > 0;) {
      const MPI_Status asker = complete(
          [](MPI_Request* request) { MPI_Irecv(nullptr, 0, MPI_CHAR, MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, request); });
      const std::int64_t number = next_number();
      complete([&](MPI_Request* request) {
        MPI_Isend(&number, 1, MPI_INT64_T, asker.MPI_SOURCE, tag, MPI_COMM_WORLD, request);
      });
      takers -= number == count_ ? 1 : 0;
    }
  }

  int rank_ = 0;
  int size_ = 1;
  std::int64_t count_ = 0;
  std::atomic<std::int64_t> next_{0};
  std::thread dispatcher_;
  std::mutex mutex_;
};

}  // namespace
}  // namespace baton::cli

baton::cli::Ranks* baton_join_mpi() { return new baton::cli::MpiRanks; }
