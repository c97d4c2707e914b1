// One step's products in a block of recurrence.cu: its rows of state 0 by its columns, of which each is the weights of
// one gate of one unit. They are left as [slice, row, unit, gate], and the cell adds the slices.
//
// Teams of threads can multiply any dtype, and the tensor cores take 16-bit weights. The trap there is that
// the state is f32, and rounding it at each step would add up over a sequence. So it is split into 16-bit parts, which
// together have 22 bits or more.
#pragma once

#include "recurrence_exchange.cuh"

using WeightVector = Pack<config::Weight, Weights::width>;

constexpr int rows = config::rows_in_block;

/// State 0 in a block's own memory. It is read as an Exchange is.
struct OwnState {
  template <int count>
  void receive(Vector (&vectors)[count], const auto& place_of) const {
#pragma unroll
    for (int i = 0; i < count; ++i) vectors[i] = at({smaller(place_of(i).row, rows - 1), place_of(i).unit});
  }

  Vector& at(StatePlace place) const { return *reinterpret_cast<Vector*>(first + place.row * pitch + place.unit); }

  Value* first;
  Index pitch;
};

#if BATON_TENSOR_CORES

#include "warp_mma.cuh"

constexpr int mma_size = 16;  ///< The rows, the columns and the depth of a square of WarpAccumulators.
using Accumulators = WarpAccumulators<1, config::squares>;

/// The high 16-bit part of two neighbouring lanes, which keep the rest.
inline u32 take_high_part(Vector& state, int lane) {
  const Pack<config::Weight, 2> part{{encode_pair<config::Weight>(state[lane], state[lane + 1])}};
  state[lane] -= part[0];
  state[lane + 1] -= part[1];
  return part.words[0];
}

/// A lane holds two rows of a square. If there is only one, the state's parts take the other's place in turn.
constexpr int lane_rows = rows > mma_size / 2 ? 2 : 1;

/// Adds the products over 16 steps of k. The order of a sum is free, so a lane takes a vector of k in both operands.
inline void multiply_add(Accumulators& accum, Vector* states, const auto& weights_of_column) {
  constexpr int parts = is_same<config::Weight, f16> ? 2 : 3;
  Lanes<u32, 4> b[config::squares];
#pragma unroll
  for (int j = 0; j < config::squares; ++j) {
    const WeightVector left = weights_of_column(j * mma_size), right = weights_of_column(j * mma_size + 8);
    b[j] = {left.words[0], left.words[1], right.words[0], right.words[1]};
  }
  Vector& upper = states[0];
  Vector& lower = states[lane_rows - 1];
#pragma unroll
  for (int part = 0; part < parts; part += 2 / lane_rows) {
    const Lanes<u32, 4> a[1] = {
        {take_high_part(upper, 0), take_high_part(lower, 0), take_high_part(upper, 2), take_high_part(lower, 2)}};
    accum.multiply_add(a, b);
  }
}

/// A warp's task is 16 rows by a tile of columns, over one slice of k. So a block loads most of the state just once,
/// and can take it straight from an Exchange.
inline void multiply(const Arguments& args, const auto& state, const auto& weights_at, Value* products) {
  constexpr int row_tiles = ceil_div(rows, mma_size);
  constexpr int steps_in_flight = 4;
  const int line = lane_id() / 4;
  const int lane_k = lane_id() % 4 * Weights::width;
  constexpr int columns = config::gates * Arguments::own_units;
  constexpr int tasks = config::slices * row_tiles * Arguments::column_tiles;
  constexpr int batch_depth = steps_in_flight * mma_size;
  constexpr bool has_whole_batches =
      Arguments::slice_depth % batch_depth == 0 && config::slices * Arguments::slice_depth == Arguments::depth;
#pragma unroll 1
  for (u32 task = threadIdx.x / warp_size; task < tasks; task += config::threads / warp_size) {
    const int slice = task % config::slices;
    const int row = task / config::slices % row_tiles * mma_size;
    const int column = task / config::slices / row_tiles % args.column_tiles * config::squares * mma_size;
    const Index end = smaller((slice + 1) * args.slice_depth, args.depth);
    Accumulators accum;
#pragma unroll 1
    for (Index done = 0; done < args.slice_depth; done += batch_depth) {
      const Index first = slice * args.slice_depth + done;
      const auto exists = [&](int step) { return has_whole_batches || first + step * mma_size < end; };
      Vector states[steps_in_flight * lane_rows];
      state.receive(states, [&](int i) {
        const Index k = first + i / lane_rows * mma_size;
        return exists(i / lane_rows) ? StatePlace{row + line + i % lane_rows * 8, k + lane_k} : StatePlace{rows, 0};
      });
#pragma unroll
      for (int i = 0; i < steps_in_flight; ++i) {
        const Index k = first + i * mma_size;
        if (!exists(i)) continue;
        multiply_add(accum, states + i * lane_rows,
                     [&](int offset) { return weights_at(smaller(column + offset + line, columns - 1), k + lane_k); });
      }
    }
    Value* const corner = products + (slice * rows + row) * args.product_pitch + column;
    Accumulators::for_each_element([&](int i, int j) {
      if (i >= lane_rows || j % 2 != 0 || (rows < 8 && line >= rows)) return;
      const auto sum = [&](int n) { return lane_rows == 2 ? accum.at(i, n) : accum.at(0, n) + accum.at(1, n); };
      Value* const pair = corner + accum.row_of(i) * args.product_pitch + accum.column_of(j);
      *reinterpret_cast<Lanes<Value, 2>*>(pair) = {sum(j), sum(j + 1)};
    });
  }
}

#else

/// Adds up each of the first `count` sums over a team, and calls `take(number, total)` in some member. While the count
/// is even, two members each take half of the sums, which saves most of the shuffles.
template <int count, int distance>
void add_up(Value* sums, u32 team_mask, int first, const auto& take) {
  if constexpr (distance == 0) {
#pragma unroll
    for (int i = 0; i < count; ++i) take(first + i, sums[i]);
  } else {
    constexpr int kept = count % 2 == 0 ? count / 2 : count;
    const bool is_upper = kept < count && (threadIdx.x & distance) != 0;
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      const Value lower = sums[i];
      const Value upper = sums[i + count - kept];
      sums[i] = (is_upper ? upper : lower) + __shfl_xor_sync(team_mask, is_upper ? lower : upper, distance);
    }
    add_up<kept, distance / 2>(sums, team_mask, first + (is_upper ? kept : 0), take);
  }
}

/// A team of threads shares the dot products of one unit.
inline void multiply(const Arguments& args, OwnState state, const auto& weights_at, Value* products) {
  constexpr int team = config::team;
  const int member = threadIdx.x % team;
  const u32 team_mask = full_mask >> (warp_size - team) << (lane_id() - member);
  for (Index unit = threadIdx.x / team; unit < args.own_units; unit += config::threads / team) {
    Value sums[config::gates * rows]{};
#pragma unroll config::unrolled_vectors
    for (Index k = member * Weights::width; k < args.depth; k += team * Weights::width) {
      WeightVector weights[config::gates];
#pragma unroll
      for (int gate = 0; gate < config::gates; ++gate) weights[gate] = weights_at(unit * config::gates + gate, k);
#pragma unroll
      for (int row = 0; row < rows; ++row) {
        const Vector values = state.at({row, k});
#pragma unroll
        for (int i = 0; i < config::gates * Weights::width; ++i) {
          const int gate = i % config::gates;
          const int lane = i / config::gates;
          sums[gate * rows + row] = math::multiply_add(weights[gate][lane], values[lane], sums[gate * rows + row]);
        }
      }
    }
    add_up<config::gates * rows, team / 2>(sums, team_mask, 0, [&](int number, Value total) {
      products[number % rows * args.product_pitch + unit * config::gates + number / rows] = total;
    });
  }
}

#endif
