// The first pass of a sort that keeps at most 32 entries of each run. A warp goes through one run, and lane `i` holds
// the entry that has place `i` so far. Most keys come after the last one that is kept, and cost a single comparison.
#include "sort_passes.cuh"

/// Loads that are in flight together.
constexpr int batch = 4;

inline Entry of_lane(Entry entry, int lane) {
  return {__shfl_sync(full_mask, entry.rank, lane), __shfl_sync(full_mask, Index(entry.position), lane)};
}

extern "C" __global__ void __launch_bounds__(config::threads) top_k(const __grid_constant__ Arguments args) {
  const auto [run, row] = divide(Index(blockIdx.x) * (config::threads / warp_size) + warp_id(), args.rows_divisor);
  pdl_wait();
  if (run >= args.runs) return;

  const Index first = run * args.merged_run;
  const Index end = smaller(first + args.merged_run, args.length);
  const Entry last_of_all{~u64{0}, args.length};
  Entry own = last_of_all;
  Entry last_kept = last_of_all;
  for (Index start = first; start < end; start += batch * warp_size) {
    Entry loaded[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i)
      loaded[i] = entry_at(args, row, smaller(start + i * warp_size + lane_id(), end - 1));
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      bool is_waiting = start + i * warp_size + lane_id() < end;
      while (const u32 lanes = __ballot_sync(full_mask, is_waiting && loaded[i] < last_kept)) {
        const int lane = __ffs(lanes) - 1;
        is_waiting &= lane_id() != lane;
        const Entry next = of_lane(loaded[i], lane);
        const Entry above = of_lane(own, lane_id() - 1);
        if (next < own) own = lane_id() > 0 && next < above ? above : next;
        last_kept = of_lane(own, args.kept - 1);
      }
    }
  }
  if (lane_id() < smaller(args.kept, end - first)) put(args, row, first, lane_id(), own);
}
