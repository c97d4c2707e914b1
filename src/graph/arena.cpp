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

int64_t room_for(const Lodger& lodger) { return round_up(lodger.bytes, allocation_alignment); }

/// Largest first, each into the lowest gap among those that are live with it.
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
  return stack_up(std::span{by_size}.subspan(fitted), fit(std::span{by_size}.first(fitted)));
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
