#include "graph/arena.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "backend/queue.hpp"
#include "core/arithmetic.hpp"

namespace baton {
namespace {

/// Fitting takes quadratic time, so only the largest arrays get it.
constexpr std::size_t most_fitted = 2048;
/// Each costs a whole fit. These are enough for ResNet-50 on a CPU of 1 to 128 threads.
constexpr int most_refits = 16;
/// Less waste than a tenth is not worth another fit.
constexpr int64_t live_bytes_per_wasted_byte = 10;

int64_t room_for(const Lodger& lodger) { return round_up(lodger.bytes, allocation_alignment); }

/// In the order given, each into the lowest gap among those that are live with it.
int64_t fit(std::span<Lodger*> lodgers) {
  std::vector<const Lodger*> by_offset;
  int64_t top = 0;
  for (Lodger* lodger : lodgers) {
    lodger->offset = 0;
    for (const Lodger* other : by_offset) {
      if (other->last_step < lodger->first_step || other->first_step > lodger->last_step) continue;
      if (other->offset >= lodger->offset + room_for(*lodger)) break;
      lodger->offset = std::max(lodger->offset, other->offset + room_for(*other));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, lodger->offset, {}, &Lodger::offset), lodger);
    top = std::max(top, checked_add(lodger->offset, room_for(*lodger)));
  }
  return top;
}

/// The first order can leave a gap just too small for what comes later. So while the layout is wasteful, the array that
/// ended on top moves to the head of the order.
int64_t fit_tightly(std::span<Lodger*> lodgers) {
  std::vector<Lodger> rooms;
  rooms.reserve(lodgers.size());
  for (const Lodger* lodger : lodgers) rooms.push_back({room_for(*lodger), lodger->first_step, lodger->last_step});
  int64_t least = fit(lodgers);
  const int64_t live = largest_live_set(rooms);
  const auto is_tight = [&] { return least - live <= live / live_bytes_per_wasted_byte; };

  std::vector order(lodgers.begin(), lodgers.end());
  for (int refit = 0; refit < most_refits && !is_tight(); ++refit) {
    const auto top = std::ranges::max_element(order, {}, [](const Lodger* one) { return one->offset + one->bytes; });
    std::rotate(order.begin(), top, top + 1);
    if (const int64_t size = fit(order); size < least) {
      least = size;
      std::ranges::copy(order, lodgers.begin());
    }
  }
  return is_tight() ? least : fit(lodgers);
}

/// In order of time, each into the smallest free place that holds it, or else on top.
int64_t stack_up(std::span<Lodger*> lodgers, int64_t top) {
  std::ranges::stable_sort(lodgers, {}, &Lodger::first_step);
  std::multimap<int64_t, int64_t> free_by_size;
  std::multimap<int, std::pair<int64_t, int64_t>> taken_until;
  for (Lodger* lodger : lodgers) {
    while (!taken_until.empty() && taken_until.begin()->first < lodger->first_step) {
      free_by_size.insert(taken_until.extract(taken_until.begin()).mapped());
    }
    std::pair place{room_for(*lodger), top};
    if (const auto free = free_by_size.lower_bound(place.first); free != free_by_size.end()) {
      place = *free;
      free_by_size.erase(free);
    } else {
      top = checked_add(top, place.first);
    }
    lodger->offset = place.second;
    taken_until.emplace(lodger->last_step, place);
  }
  return top;
}

}  // namespace

int64_t lay_out(std::span<Lodger> lodgers) {
  std::vector<Lodger*> by_size;
  for (Lodger& lodger : lodgers) {
    if (lodger.bytes > 0) by_size.push_back(&lodger);
  }
  std::ranges::stable_sort(by_size, std::greater{}, &Lodger::bytes);
  const std::size_t fitted = std::min(by_size.size(), most_fitted);
  return stack_up(std::span{by_size}.subspan(fitted), fit_tightly(std::span{by_size}.first(fitted)));
}

int64_t largest_live_set(std::span<const Lodger> lodgers) {
  std::map<int, int64_t> changes;
  for (const Lodger& lodger : lodgers) {
    changes[lodger.first_step] += lodger.bytes;
    changes[lodger.last_step + 1] -= lodger.bytes;
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [step, change] : changes) most = std::max(most, live += change);
  return most;
}

}  // namespace baton
