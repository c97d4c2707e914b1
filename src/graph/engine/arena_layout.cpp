#include "graph/engine/arena_layout.hpp"

#include <algorithm>
#include <map>
#include <numeric>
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

int64_t room_for(const LiveRange& array) { return round_up(array.bytes, allocation_alignment); }

/// In the order given, each into the lowest gap among those that are live with it.
int64_t fit(std::span<LiveRange*> arrays) {
  std::vector<const LiveRange*> by_offset;
  int64_t top = 0;
  for (LiveRange* array : arrays) {
    array->offset = 0;
    for (const LiveRange* other : by_offset) {
      if (other->last_step < array->first_step || other->first_step > array->last_step) continue;
      if (other->offset >= array->offset + room_for(*array)) break;
      array->offset = std::max(array->offset, other->offset + room_for(*other));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, array->offset, {}, &LiveRange::offset), array);
    top = std::max(top, checked_add(array->offset, room_for(*array)));
  }
  return top;
}

/// The first order can leave a gap just too small for what comes later. So while the layout is wasteful, the array that
/// ended on top moves to the head of the order.
int64_t fit_tightly(std::span<LiveRange*> arrays) {
  std::vector<LiveRange> rooms;
  rooms.reserve(arrays.size());
  for (const LiveRange* array : arrays) rooms.push_back({room_for(*array), array->first_step, array->last_step});
  int64_t least = fit(arrays);
  const int64_t live = largest_live_set(rooms);
  const auto is_tight = [&] { return least - live <= live / live_bytes_per_wasted_byte; };

  std::vector order(arrays.begin(), arrays.end());
  for (int refit = 0; refit < most_refits && !is_tight(); ++refit) {
    const auto top = std::ranges::max_element(order, {}, [](const LiveRange* one) { return one->offset + one->bytes; });
    std::rotate(order.begin(), top, top + 1);
    if (const int64_t size = fit(order); size < least) {
      least = size;
      std::ranges::copy(order, arrays.begin());
    }
  }
  return is_tight() ? least : fit(arrays);
}

/// In order of time, each into the smallest free place that holds it, or else on top.
int64_t stack_up(std::span<LiveRange*> arrays, int64_t top) {
  std::ranges::stable_sort(arrays, {}, &LiveRange::first_step);
  std::multimap<int64_t, int64_t> free_by_size;
  std::multimap<int, std::pair<int64_t, int64_t>> taken_until;
  for (LiveRange* array : arrays) {
    while (!taken_until.empty() && taken_until.begin()->first < array->first_step) {
      free_by_size.insert(taken_until.extract(taken_until.begin()).mapped());
    }
    std::pair place{room_for(*array), top};
    if (const auto free = free_by_size.lower_bound(place.first); free != free_by_size.end()) {
      place = *free;
      free_by_size.erase(free);
    } else {
      top = checked_add(top, place.first);
    }
    array->offset = place.second;
    taken_until.emplace(array->last_step, place);
  }
  return top;
}

}  // namespace

int64_t place_tightly(std::span<LiveRange> arrays) {
  std::vector<LiveRange*> by_size;
  for (LiveRange& array : arrays) {
    if (array.bytes > 0) by_size.push_back(&array);
  }
  std::ranges::stable_sort(by_size, std::greater{}, &LiveRange::bytes);
  const std::size_t fitted = std::min(by_size.size(), most_fitted);
  return stack_up(std::span{by_size}.subspan(fitted), fit_tightly(std::span{by_size}.first(fitted)));
}

std::vector<int> stacking_order(std::span<const LiveRange> arrays) {
  std::vector<int> order(arrays.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return std::pair{arrays[i].bytes == 0, arrays[i].offset}; });
  return order;
}

int64_t place_in_order(std::span<LiveRange> arrays, std::span<const int> order, int step_count) {
  std::vector<int64_t> top_at_step(step_count);
  int64_t top = 0;
  for (const int number : order) {
    LiveRange& array = arrays[number];
    if (array.bytes == 0) continue;
    const auto tops = std::span{top_at_step}.subspan(array.first_step, array.last_step - array.first_step + 1);
    array.offset = std::ranges::max(tops);
    std::ranges::fill(tops, checked_add(array.offset, room_for(array)));
    top = std::max(top, tops.front());
  }
  return top;
}

int64_t largest_live_set(std::span<const LiveRange> arrays) {
  std::map<int, int64_t> changes;
  for (const LiveRange& array : arrays) {
    changes[array.first_step] += array.bytes;
    changes[array.last_step + 1] -= array.bytes;
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [step, change] : changes) most = std::max(most, live += change);
  return most;
}

}  // namespace baton
