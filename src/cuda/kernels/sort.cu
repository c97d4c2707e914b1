// One pass of a merge sort by ranking. A thread owns one element, and counts the elements that come before it in the
// runs that are being merged, which is its place in the longer run. The first pass compares it with each key of a short
// run, and later passes search the other runs. For top-k, only the first k of each run go on.
#include "sort_passes.cuh"

extern "C" __global__ void __launch_bounds__(config::threads) sort(const __grid_constant__ Arguments args) {
  const auto [row, item] = divide(Index(blockIdx.x) * config::threads + threadIdx.x, args.items_in_row);
  const auto [run, offset] = divide(item, args.items_in_run);
  const Index column = run * args.run + offset;
  const Index first = divide(column, args.merged_run).quotient * args.merged_run;
  const Index end = smaller(first + args.merged_run, args.length);
  pdl_wait();
  if (row >= args.rows || column >= args.length) return;

  Entry entry;
  Index place = 0;
  if (args.run == 1) {
    entry = entry_at(args, row, column);
#pragma unroll 8
    for (Index other = first; other < end; ++other) place += entry_at(args, row, other) < entry;
  } else {
    const Entry* const entries = reinterpret_cast<const Entry*>(args.from) + row * args.length;
    entry = entries[column];
    for (Index other = first; other < end; other += args.run) {
      const Index count = smaller(smaller(args.run, end - other), args.kept);
      place += other == column - offset ? offset : count_before(entries + other, count, entry);
    }
  }
  if (place < args.kept) put(args, row, first, place, entry);
}
