// How the passes of a sort get their keys, and where they leave their entries.
#pragma once

#include "sort_entries.cuh"

inline Entry entry_at(const Arguments& args, Index row, Index position) {
  const u64 rank = rank_of(values_of<Keys>(args, {row, position})[0]);
  return {config::descending ? ~rank : rank, position};
}

/// Gives the entry its place in the merged run that starts at `first`. If that is the whole row, it is an output.
inline void put(const Arguments& args, Index row, Index first, Index place, Entry entry) {
#if BATON_HAS_OUTPUTS
  if (args.merged_run >= args.length) return finish<Outputs>(args, {row, place}, 1, Lanes<i64, 1>{entry.position});
#endif
  reinterpret_cast<Entry*>(args.to)[row * args.length + first + place] = entry;
}
