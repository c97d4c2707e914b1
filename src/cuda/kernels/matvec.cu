// Up to eight rows by 16-bit or block-quantised weights: a decoder's step. It is bound by reading the weights, and by
// the latency from the kernel before it. So a block's producer warps fetch weights without waiting for that kernel, and
// trigger the next one as they finish. The memory then stays busy while the small kernels in between run.
//
// A block has `block_panels` panels. Each is `split_k` tasks, and the consumer warps take those in rounds. In 4 bits
// the tensor cores multiply the bare levels, and the scales are applied to their sums. With fewer than eight rows, the
// eight columns of the instruction's second operand hold several steps of each row. One load then serves all those
// steps, and of each step's product only its own columns are kept.
#include "matvec_prologue.cuh"
#include "split_sums.cuh"

constexpr int steps_in_fragment = 8 / tile_rows;
constexpr int tile_columns = block_panels * panel_columns;
constexpr int rounds = ceil_div(block_panels * split_k, consumers);
constexpr int task_tiles = ceil_div(Arguments::k_tiles, split_k);
constexpr u32 items = rounds * task_tiles * consumers;

/// A lane's sums: for each of its two columns of the instruction's result, those of its two columns of the panel.
struct Sums {
  f32 values[2][2] = {};

  /// The result's column `side` of this lane has one row of `a`, for one step of a fragment.
  static int row_of(int side) { return (lane_id() % 4 * 2 + side) % tile_rows; }
  static int step_of(int side) { return (lane_id() % 4 * 2 + side) / tile_rows; }

  void add_fragment(const WeightStage& weights, int first_step, const Pack<ElementA, group>& a) {
    const decltype(weights.scales(0)) scales[]{weights.scales(first_step + step_of(0)),
                                               weights.scales(first_step + step_of(1))};
    f32 products[steps_in_fragment][4] = {};
#pragma unroll
    for (int step = 0; step < steps_in_fragment; ++step) weights.multiply(products[step], first_step + step, a);
#pragma unroll
    for (int step = 0; step < steps_in_fragment; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int side = i % 2, column = i / 2;
        // Under the test, the compiler would index `products` by the lane's step, and so keep them in local memory.
        const f32 sum = fmaf(products[step][i], scales[side][column], values[side][column]);
        if ((tile_rows > 1 || side == step % 2) && step_of(side) == step) values[side][column] = sum;
      }
    }
  }

  /// Adds up the steps of a fragment, and calls `visit(row, column, sum)` once for each of the warp's sums.
  void for_each(const auto& visit) const {
#pragma unroll
    for (int i = 0; i < smaller(tile_rows, 2) * 2; ++i) {
      const int side = i / 2, column = i % 2;
      f32 sum = values[side][column] + (tile_rows == 1 ? values[1][column] : 0);
#pragma unroll
      for (int mask = ceil_div(tile_rows, 2); mask < 4; mask *= 2) sum += __shfl_xor_sync(full_mask, sum, mask);
      if (step_of(side) == 0) visit(row_of(side), lane_id() / 4 * 2 + column, sum);
    }
  }
};

/// A warp's share of one panel.
struct Task {
  int panel;  ///< In the block.
  int share;

  Task(u32 round, u32 warp) : panel((round * consumers + warp) / split_k), share(warp % split_k) {}

  /// Its k-tile `number`, or -1. An item that does not exist still passes through the ring.
  Index tile(Index number) const {
    const Index tile = number * split_k + share;
    return panel < block_panels && tile < Arguments::k_tiles ? tile : -1;
  }
};

/// Calls `copy(offset, source, bytes)` for each part of an item.
inline void for_each_part(const Arguments& args, Index column_tile, u32 item, const auto& copy) {
  const Task task{item / consumers / task_tiles, item % consumers};
  const Index panel = smaller(column_tile * block_panels + task.panel, (args.n - 1) / panel_columns);
  if (const Index tile = task.tile(item / consumers % task_tiles); tile >= 0)
    WeightStage::load(args, panel, tile, copy);
}

/// While the ring is full and the kernels before still run, later items go to L2, at a steady pace. Only every
/// other one does, so that the memory also has work while those are read.
inline void prefetch_until_free(const Arguments& args, Index column_tile, u32 item) {
#pragma unroll 1
  for (u32 later = item; later < smaller(items, item + prefetch_reach); later += 2 * producers) {
    if (StageRing::is_free_within(item, later == item ? 0 : args.prefetch_cycles)) return;
    for_each_part(args, column_tile, later, [](int, const void* source, int bytes) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
    });
  }
}

inline void produce(const Arguments& args, Index column_tile, int producer) {
  if constexpr (!b_is_constant) pdl_wait(false);
  if (!StageRing::is_loader()) return;
#pragma unroll 1
  for (u32 item = producer; item < items; item += producers) {
    StageRing::wait_for_window(item);
    if (item + items_after_trigger >= items) pdl_trigger();
    if constexpr (has_pdl && b_is_constant && stages < items) {
      if (item == stages + producer) prefetch_until_free(args, column_tile, item);
    }
    StageRing::load(item, [&](const auto& copy) { for_each_part(args, column_tile, item, copy); });
  }
  if constexpr (!StageRing::has_bulk_copies) asm volatile("cp.async.wait_all;" ::: "memory");
}

inline void consume(const Arguments& args, Index top, Index column_tile, int warp) {
  pdl_wait(false);
  Activations activations{args, top};
  SplitSums<tile_rows, tile_columns, split_k, consumer_threads> totals{args, top, column_tile * tile_columns};
  activations.compute(keeps_link && column_tile == 0);

  const int row = lane_id() / 4 % tile_rows;
  const int depth = lane_id() / 4 / tile_rows * step_depth + lane_id() % 4 * group;
  u32 item = warp;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    const Task task{u32(round), u32(warp)};
    Sums sums;
#pragma unroll 1
    for (Index number = 0; number < task_tiles; ++number, item += consumers) {
      StageRing::wait(item);
      if (const Index tile = task.tile(number); tile >= 0) {
#pragma unroll
        for (int step = 0; step < tile_steps; step += steps_in_fragment) {
          sums.add_fragment({args, StageRing::memory(item), tile}, step,
                            Activations::group_at(args, row, tile * tile_depth + step * step_depth + depth));
        }
      }
      StageRing::release(item);
    }
    sums.for_each([&](int down, int across, f32 sum) {
      if (task.panel < block_panels) totals.partial(task.share, down, task.panel * panel_columns + across) = sum;
    });
  }
  named_barrier_sync(1, consumer_threads);
  totals.write();
}

// The registers leave room for the kernel before, or the one after.
extern "C" __global__ void __maxnreg__(64) matvec(const __grid_constant__ Arguments args) {
  // Neighbouring blocks share their weights, which so come from memory once.
  const auto [column_tile, row_block] = divide(Index(blockIdx.x), args.row_blocks);
  const int warp = warp_id();
  StageRing::init();
  if (warp < consumers) {
    consume(args, row_block * tile_rows, column_tile, warp);
  } else {
    produce(args, column_tile, warp - consumers);
  }
}
