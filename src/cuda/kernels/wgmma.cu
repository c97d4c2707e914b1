// A Matmul or Conv on Hopper's warpgroup instructions. A block walks over tiles. Two producer threads, one for each
// operand, fill a ring of stages, each with 128 bytes of k. One or two consumer warpgroups multiply from the ring and
// write the outputs. Two either share each tile's rows, or take the tiles in turn, so that one multiplies while the
// other writes.
//
// With few rows, a stage holds only those. The instruction still reads 64, and the sums of the rest are dropped.
#include "wgmma_writers.cuh"

constexpr int consumer_warps = config::consumers * 4;
constexpr int instructions_in_step = 4;

/// A kernel that is bound by memory releases the next only so many steps before its last load. The next one's first
/// loads then keep the memory busy while this one ends. 1 and 14 are slower on an H200.
constexpr int steps_after_release = 6;

/// Calls `visit(tile, is_last)` for each of this block's tiles.
void for_each_tile(const Arguments& args, const auto& visit) {
  const Index clusters = gridDim.x / cluster_size;
  Index number = blockIdx.x / cluster_size;
  bool is_last;
#pragma unroll 1
  do {
    is_last = !BATON_BOXES || number + clusters >= args.tiles;
    visit(tile_at<config::cluster_m, config::cluster_n, config::parts>(args, number, cluster_rank()), is_last);
    number += clusters;
  } while (!is_last);
}

/// Weights never change between runs, so they can load while the previous kernel is still running.
template <class Loader>
void produce(const Arguments& args) {
  Cursor cursor;
  bool is_first = true;
  for_each_tile(args, [&](const Tile& tile, bool is_last) {
    const Loader loader{args, tile};
    if (!Loader::is_constant && is_first) await_previous_kernel(!config::releases_late);
    is_first = false;
#pragma unroll 1
    for (Index step = 0; step < tile.steps; ++step, cursor.advance()) {
      if constexpr (config::releases_late && !Loader::is_constant) {
        if (is_last && step + steps_after_release == tile.steps) release_next_kernel();
      }
      cursor.empty().await(cursor.parity ^ 1);
      cursor.full().arrive_expecting(Loader::bytes_in_step(args));
      loader.load(cursor.memory() + Loader::offset, cursor.full(), tile.first_step + step);
    }
  });

  // A release that reaches a block which has ended is a fault, so this thread stays until the last has come. The
  // cluster's barrier would not do: it can overtake a release that is on its way.
  if constexpr (multicast_size > 1) {
#pragma unroll 1
    for (int stage = 0; stage < config::stages; ++stage, cursor.advance()) cursor.empty().await(cursor.parity ^ 1);
  }
}

/// Starts the products of one step for one block of rows.
inline void multiply_block(Sum (&sums)[config::tile_n / 2], u32 stage, int block, bool accumulates) {
  constexpr int a_stride = SideA::is_k_major ? step_bytes / instructions_in_step : 16 * SideA::row_bytes;
  constexpr int b_stride = SideB::is_k_major ? step_bytes / instructions_in_step : 16 * SideB::row_bytes;
  const u64 a = operand_descriptor<SideA::row_bytes>(stage + block * 64 * step_bytes);
  const u64 b = operand_descriptor<SideB::row_bytes>(stage + SideB::offset);
#pragma unroll
  for (int i = 0; i < instructions_in_step; ++i) {
    wgmma_instruction(sums, a + i * a_stride / 16, b + i * b_stride / 16, accumulates || i > 0);
  }
}

/// `on_started` is called once the last products are under way.
void multiply(Sums& sums, Cursor& cursor, Index steps, int first_block, const auto& on_started) {
  if constexpr (is_fp8<config::ElementA>) {
    // Tensor cores add fp8 products with too few bits for more than a step's worth.
#pragma unroll
    for (int i = 0; i < row_blocks * config::tile_n / 2; ++i) (&sums[0][0])[i] = 0;
#pragma unroll 1
    for (Index step = 0; step < steps; ++step, cursor.advance()) {
      cursor.full().await(cursor.parity);
#pragma unroll
      for (int block = 0; block < row_blocks; ++block) {
        Sum part[config::tile_n / 2];
        begin_products();
        multiply_block(part, cursor.memory(), first_block + block, false);
        commit_products();
        await_products<0>();
        pin(part);
        if (block == row_blocks - 1) cursor.release();
#pragma unroll
        for (int i = 0; i < config::tile_n / 2; ++i) sums[block][i] += part[i];
        pin(sums[block]);
      }
    }
    on_started();
  } else {
    Cursor previous;
    Index step = 0;
#pragma unroll 1
    do {
      cursor.full().await(cursor.parity);
      begin_products();
#pragma unroll
      for (int block = 0; block < row_blocks; ++block) {
        multiply_block(sums[block], cursor.memory(), first_block + block, step > 0);
      }
      commit_products();
      await_products<1>();
      if (step > 0) previous.release();
      previous = cursor;
      cursor.advance();
    } while (++step < steps);
    on_started();
    await_products<0>();
#pragma unroll
    for (auto& block : sums) pin(block);
    previous.release();
  }
}

inline void consume(const Arguments& args, int consumer) {
  constexpr int first_turn_barrier = 2;
  const int first_block = consumer % tile_consumers * row_blocks;
  Cursor cursor;
  u32 count = 0;
  for_each_tile(args, [&](const Tile& tile, bool is_last) {
    const u32 number = count++;
    if (number == 0) await_previous_kernel(!config::releases_late);
    if (config::takes_turns && number % 2 != consumer) return cursor.skip(tile.steps);
    Writer writer{args, tile};
    if (config::takes_turns && number > 0) meet(first_turn_barrier + consumer, 2 * warpgroup_size);
    Sums sums;
    multiply(sums, cursor, tile.steps, first_block, [&] {
      if (config::takes_turns && !is_last) pass(first_turn_barrier + 1 - consumer, 2 * warpgroup_size);
    });
    writer.write(sums, config::takes_turns ? number / 2 : number);
  });
  Writer::close();
}

/// One thread sets up a whole row of barriers. A lane for each compiles to a loop with a fence in every turn, which
/// takes about 0.5 us for a ring of nine stages.
template <int count>
void initialise(Barrier first, int arrivals) {
#pragma unroll
  for (int i = 0; i < count; ++i) Barrier{first.address + i * 8}.initialise(arrivals);
  Barrier::publish();
}

extern "C" __global__ void __launch_bounds__(config::threads, config::resident)
    wgmma(const __grid_constant__ Arguments args) {
  const int warp = warp_number();
  if (warp == 0 && is_elected()) initialise<config::stages>(Cursor{}.full(), 2);
  if (warp == 2 && is_elected()) initialise<config::stages>(Cursor{}.empty(), multicast_size * tile_consumers * 4);
  if (warp == 3 && is_elected()) initialise<consumer_warps>(writer_barrier(0), 1);
  if (warp == 1 && is_elected()) {
    prefetch_map(args.a_map);
    prefetch_map(args.b_map);
#if BATON_STORES_BOXES
    prefetch_map(args.output_map);
#endif
  }
  __syncthreads();
  if constexpr (cluster_size > 1) pass_cluster(), await_cluster();

  if (warp < consumer_warps) {
    if constexpr (config::moves_registers) raise_registers_to<232>();
    consume(args, warp / 4);
  } else {
    if constexpr (config::moves_registers) lower_registers_to<40>();
    if (warp == consumer_warps && is_elected()) produce<LoaderA>(args);
    if (warp == consumer_warps + 1 && is_elected()) produce<LoaderB>(args);
  }
}
