#include "graph/ir/hazards.hpp"

namespace baton {

std::map<int64_t, Hazards::History>::iterator Hazards::cut_at(int64_t position) {
  const auto next = pieces_.lower_bound(position);
  if (next != pieces_.end() && next->first == position) return next;
  return pieces_.emplace_hint(next, position, next == pieces_.begin() ? History{} : std::prev(next)->second);
}

int Hazards::latest_race(const ByteRange& range, Access access) const {
  int latest = -1;
  auto piece = pieces_.upper_bound(range.first);
  if (piece != pieces_.begin()) --piece;
  for (; piece != pieces_.end() && piece->first < range.last; ++piece) {
    latest = std::max(latest, piece->second.writer);
    if (access == Access::read) continue;
    for (const int reader : piece->second.readers) latest = std::max(latest, reader);
  }
  return latest;
}

void Hazards::touch_sparingly(int step, const ByteRange& range, Access access, std::vector<int>& after) {
  // Treating a read as a write makes later steps depend on this one alone, and not on every earlier reader and writer.
  constexpr std::size_t most_edges = 64;
  std::size_t edges = 0;
  for (auto piece = cut_at(range.first); piece != pieces_.end() && piece->first < range.last; ++piece)
    edges += 1 + piece->second.readers.size();
  touch(step, range, edges > most_edges ? Access::write : access, after);
}

void Hazards::touch(int step, const ByteRange& range, Access access, std::vector<int>& after) {
  if (range.first == range.last) return;
  const auto first = cut_at(range.first);
  const auto last = cut_at(range.last);
  for (auto piece = first; piece != last; ++piece) {
    auto& [writer, readers] = piece->second;
    // Each reader has waited for the writer already.
    if (access == Access::write && !readers.empty()) {
      after.insert(after.end(), readers.begin(), readers.end());
    } else if (writer >= 0) {
      after.push_back(writer);
    }
    if (access == Access::read) readers.push_back(step);
  }
  if (access == Access::read) return;
  pieces_.erase(std::next(first), last);
  first->second = {.writer = step};
}

}  // namespace baton
