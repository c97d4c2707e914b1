// Sorting and top-k. A thread takes whole rows.
//
// Each key becomes an unsigned integer whose ascending order is the wanted one, and is paired with its position, which
// makes any sort stable. For a small k, keys that beat the k-th best so far collect in a buffer, and a selection cuts
// that back to k whenever it is full. That takes linear time, even on keys that are sorted the other way. The
// fewest are kept in order instead, by insertion. Either way, most keys are only compared with the k-th, many at once.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/routes/dense_core.hpp"

namespace baton::cpu {
namespace {

constexpr double cycles_per_key = 1;
constexpr double cycles_per_comparison = 12;  ///< Half of them are mispredicted.
constexpr int64_t most_inserted_entries = 32;

template <class T>
class SortLauncher final : public Launcher {
 public:
  SortLauncher(const Machine& machine, const Problem& problem, int threads, WorkspaceLayout& workspace)
      : flipped_bits_(problem.as<Sort>()->descending ? ~Bits{0} : 0),
        length_(problem.as<Sort>()->keys.shape.back()),
        kept_(problem.shape.back()),
        rows_(element_count(problem.shape) / kept_),
        capacity_(std::min(length_, 2 * kept_)),
        keys_(machine, problem, problem.as<Sort>()->keys, threads, workspace),
        result_(machine, problem, threads, workspace),
        buffers_(workspace.reserve(threads * capacity_ * int64_t{sizeof(Entry)})),
        threads_(machine.budget(threads)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const auto* const keys = reinterpret_cast<const T*>(keys_.fetch(arguments));
    auto* const result = reinterpret_cast<int64_t*>(result_.data(arguments));
    auto* const buffers = reinterpret_cast<Entry*>(buffers_.address_in(arguments).pointer());
    parallel_region(threads_, rows_, [&](TaskRange& rows) {
      for (const int64_t row : rows)
        sort_row(keys + (row * length_), buffers + (rows.thread() * capacity_), result + (row * kept_));
    });
    result_.finish(arguments);
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

  struct Entry {
    Bits rank;
    int64_t position;

    bool operator<(const Entry& other) const {
      return rank != other.rank ? rank < other.rank : position < other.position;
    }
  };

  Bits rank_of(T key) const {
    constexpr Bits sign = Bits{1} << ((8 * sizeof(T)) - 1);
    const auto bits = std::bit_cast<Bits>(key);
    if constexpr (std::is_integral_v<T>) return bits ^ sign ^ flipped_bits_;
    // From sign and magnitude to two's complement, in which both zeros are one number.
    const Bits signed_bits = (bits & sign) != 0 ? sign - bits : bits;
    return (std::isnan(key) ? ~Bits{0} : signed_bits ^ sign) ^ flipped_bits_;
  }

  /// The first position from `next` on whose key may come before `threshold`.
  template <bool descends>
  int64_t skip_losers(const T* keys, int64_t next, T threshold) const {
    const auto loses = [&](T key) { return descends ? key <= threshold : key >= threshold; };
    for (; next + chunk <= length_; next += chunk) {
      Bits losers = 0;
      for (int64_t lane = 0; lane < chunk; ++lane) losers += loses(keys[next + lane]) ? 1 : 0;
      if (losers < chunk) break;
    }
    while (next < length_ && loses(keys[next])) ++next;
    return next;
  }

  /// The first entry from `next` on that comes before `last`. Its position is the row's length if there is none.
  Entry next_winner(const T* keys, int64_t next, const Entry& last) const {
    for (;; ++next) {
      next = flipped_bits_ != 0 ? skip_losers<true>(keys, next, keys[last.position])
                                : skip_losers<false>(keys, next, keys[last.position]);
      if (next == length_) return {0, next};
      if (const Bits rank = rank_of(keys[next]); rank < last.rank) return {rank, next};
    }
  }

  void insert_best(const T* keys, Entry* buffer) const {
    const auto insert = [&](const Entry entry, int64_t place) {
      for (; place > 0 && entry.rank < buffer[place - 1].rank; --place) buffer[place] = buffer[place - 1];
      buffer[place] = entry;
    };
    for (int64_t next = 0; next < kept_; ++next) insert({rank_of(keys[next]), next}, next);
    const Entry& last = buffer[kept_ - 1];
    for (Entry entry = next_winner(keys, kept_, last); entry.position < length_;
         entry = next_winner(keys, entry.position + 1, last))
      insert(entry, kept_ - 1);
  }

  void select_best(const T* keys, Entry* buffer) const {
    int64_t next = 0;
    for (; next < capacity_; ++next) buffer[next] = {rank_of(keys[next]), next};
    for (int64_t count = capacity_; count > kept_;) {
      std::nth_element(buffer, buffer + kept_ - 1, buffer + count);
      for (count = kept_; next < length_ && count < capacity_;) {
        const Entry entry = next_winner(keys, next, buffer[kept_ - 1]);
        if (entry.position < length_) buffer[count++] = entry;
        next = entry.position + 1;
      }
    }
    std::sort(buffer, buffer + kept_);
  }

  void sort_row(const T* keys, Entry* buffer, int64_t* result) const {
    kept_ <= most_inserted_entries ? insert_best(keys, buffer) : select_best(keys, buffer);
    std::transform(buffer, buffer + kept_, result, [](const Entry& entry) { return entry.position; });
  }

  Bits flipped_bits_;
  int64_t length_;
  int64_t kept_;
  int64_t rows_;
  int64_t capacity_;  ///< Of each thread's buffer.
  DenseSource keys_;
  DenseResult result_;
  Location buffers_;
  ThreadBudget threads_;
};

}  // namespace

void offer_sort(const OfferContext& context) {
  const int64_t kept = context.problem->shape.back();
  const int64_t rows = element_count(context.problem->shape) / kept;
  const double row_cycles = (cycles_per_key * real(context.problem->as<Sort>()->keys.shape.back())) +
                            (cycles_per_comparison * real(kept) * std::log2(real(kept + 1)));
  context.add(
      "cpu.sort", "", [&](int threads) { return row_cycles * real(ceil_div(rows, threads)); },
      [](const Machine& machine, const Problem& problem, int threads) {
        return with_held_type(problem.as<Sort>()->keys.dtype(),
                              [&]<class T>(T) { return prepare_core<SortLauncher<T>>(machine, problem, threads); });
      });
}

}  // namespace baton::cpu
