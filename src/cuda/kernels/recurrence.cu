// The loop of an RNN, as a persistent kernel. A group of blocks runs all steps of one direction for a few rows of the
// batch, and each of them owns a range of the units. A block keeps its weights in shared memory if they fit. After each
// step, every block needs all of state 0:
//
// - If the group is a cluster, or one block, each writes its part to every block's shared memory.
// - A large layer needs the shared memory of the whole GPU, and so is a cooperative launch. Its blocks write their
// parts
//   to global memory, meet at a counter there, and copy the whole state back.
//
// State 0 is double-buffered, so one barrier a step is enough: a block can only be one step ahead of another.
#include "generated.cuh"

#include "cluster.cuh"

using Value = Compute<config::Element>;
using Vector = Lanes<Value, Weights::width>;
using WeightVector = Pack<config::Weight, Weights::width>;

/// The threads that share the dot products of one unit.
constexpr int team = config::team;
constexpr int rows = config::rows_in_block;
constexpr int hidden_buffers = config::is_cooperative ? 1 : 2;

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

class Block {
 public:
  explicit Block(const Arguments& args) : args_(args) {
    const auto [group, rank] = divide(Index(blockIdx.x), args.ranks);
    const auto [direction, tile] = divide(group, args.parallel_tiles);
    group_ = group;
    direction_ = direction;
    first_row_ = tile * rows;
    first_unit_ = rank * args.own_units;
    hidden_ = config::is_in_shared_memory ? reinterpret_cast<Value*>(shared_memory)
                                          : args.scratch + blockIdx.x * args.scratch_values;
    weights_ = reinterpret_cast<WeightVector*>(hidden_ + hidden_buffers * rows * args.pitch);
    known_ = reinterpret_cast<Value*>(weights_ + (config::keeps_weights ? weight_vectors() : 0));
  }

  void run() {
    for (Index i = threadIdx.x; config::keeps_weights && i < weight_vectors(); i += config::threads) {
      const auto [column, k] = divide(i * Weights::width, args_.pitch);
      const auto [gate, unit] = divide(column, args_.own_divisor);
      weights_[i] = WeightVector::of(weights_from_memory(gate, unit, k));
    }
    do {
      load_states();
      __syncthreads();
      if constexpr (config::cluster > 1) arrive(), wait();
      for (Index count = 0; count < args_.steps; ++count) run_step(count);
      first_row_ += args_.tile_pitch;
    } while (config::is_cooperative && first_row_ < args_.batch);
  }

 private:
  void arrive() {
    if constexpr (config::cluster > 1) cluster::arrive();
    if constexpr (config::is_cooperative) {
      __syncthreads();
      if (threadIdx.x == 0) asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(counter()) : "memory");
    }
    ++phase_;
  }

  void wait() const {
    if constexpr (config::cluster > 1) {
      cluster::wait();
    } else {
      for (u32 arrived; config::is_cooperative && threadIdx.x == 0;) {
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(arrived) : "l"(counter()) : "memory");
        if (i32(arrived - phase_ * u32(args_.ranks)) >= 0) break;
      }
      __syncthreads();
    }
  }

  i32* counter() const { return args_.counters + group_ * config::counter_pitch; }

  /// Where state 0 lies between the blocks of a cooperative launch.
  Value* exchange() const { return args_.exchange + (group_ * 2 + phase_ % 2) * rows * args_.pitch; }

  Value* hidden() const { return hidden_ + phase_ % hidden_buffers * rows * args_.pitch; }

  void load_states() const {
    for (Index i = threadIdx.x; i < hidden_buffers * rows * args_.pitch; i += config::threads) {
      const auto [line, unit] = divide(i, args_.pitch);
      const Index row = line % rows;
      const bool is_inside = first_row_ + row < args_.batch && unit < args_.units;
      hidden_[i] = is_inside ? initial_state(args_, 0, {direction_, first_row_ + row, unit}) : Value(0);
    }
    for (Index item = threadIdx.x; item < items(); item += config::threads) {
      const Point at = point_of(item, 0);
#pragma unroll
      for (int state = 0; state < config::states; ++state)
        known(config::gates + state, item) = exists(at) ? initial_state(args_, state, {at[0], at[2], at[3]}) : Value(0);
    }
  }

  void run_step(Index count) {
    const Index step = direction_ < args_.forward_directions ? count : args_.steps - 1 - count;
    // The first item's inputs load while the block multiplies.
    Cell::Inputs inputs{};
    const Point first = point_of(threadIdx.x, step);
    if (threadIdx.x < items() && exists(first)) inputs = Cell::read(args_, first, 1);
    multiply(hidden());
    __syncthreads();

    Value* const next_hidden = config::is_cooperative ? exchange() : hidden_ + (phase_ + 1) % 2 * rows * args_.pitch;
    for (Index item = threadIdx.x; item < items(); item += config::threads) {
      const Point at = point_of(item, step);
      if (exists(at)) run_cell(item, at, item == threadIdx.x ? inputs : Cell::read(args_, at, 1), next_hidden);
    }
    // The barrier would wait for stores to global memory, so they come after the arrival.
    arrive();
    for (Index item = threadIdx.x; item < items(); item += config::threads) {
      const Point at = point_of(item, step);
#pragma unroll
      for (int state = 0; state < config::states; ++state) {
        const Lanes<Value, 1> result{known(config::gates + state, item)};
        if (exists(at)) finish<Outputs>(args_, {state * args_.directions + at[0], at[1], at[2], at[3]}, 1, result);
      }
    }
    wait();
    if constexpr (config::is_cooperative) {
      for (Index i = threadIdx.x; i < rows * args_.pitch / Weights::width; i += config::threads)
        reinterpret_cast<Vector*>(hidden_)[i] = reinterpret_cast<const Vector*>(next_hidden)[i];
      __syncthreads();
    }
  }

  Index weight_vectors() const { return config::gates * args_.own_units * args_.pitch / Weights::width; }

  /// An item is one row of one of the block's units.
  Index items() const { return rows * args_.own_units; }

  /// What the cell takes as a result: the gates' products, and then the states.
  Value& known(Index result, Index item) const { return known_[result * items() + item]; }

  Point point_of(Index item, Index step) const {
    const auto [row, unit] = divide(item, args_.own_divisor);
    return {direction_, step, first_row_ + row, first_unit_ + unit};
  }
  bool exists(Point at) const { return at[2] < args_.batch && at[3] < args_.units; }

  Vector weights_from_memory(Index gate, Index unit, Index k) const {
    if (first_unit_ + unit >= args_.units || k >= args_.units) return {};
    return values_of<Weights>(args_, {direction_, gate, first_unit_ + unit, k}, args_.units - k);
  }

  Vector weights_at(int gate, Index unit, Index k) const {
    if constexpr (!config::keeps_weights) return weights_from_memory(gate, unit, k);
    const WeightVector stored = weights_[u32((gate * args_.own_units + unit) * args_.pitch + k) / Weights::width];
    Vector weights;
#pragma unroll
    for (int lane = 0; lane < Weights::width; ++lane) weights[lane] = stored[lane];
    return weights;
  }

  void multiply(const Value* hidden) const {
    const int member = threadIdx.x % team;
    const u32 team_mask = full_mask >> (warp_size - team) << (lane_id() - member);
    for (Index unit = threadIdx.x / team; unit < args_.own_units; unit += config::threads / team) {
      Value sums[config::gates * rows]{};
#pragma unroll config::unrolled_vectors
      for (Index k = member * Weights::width; k < args_.pitch; k += team * Weights::width) {
        Vector weights[config::gates];
#pragma unroll
        for (int gate = 0; gate < config::gates; ++gate) weights[gate] = weights_at(gate, unit, k);
#pragma unroll
        for (int row = 0; row < rows; ++row) {
          const Vector state = *reinterpret_cast<const Vector*>(hidden + row * args_.pitch + k);
#pragma unroll
          for (int i = 0; i < config::gates * Weights::width; ++i) {
            const int gate = i % config::gates;
            const int lane = i / config::gates;
            sums[gate * rows + row] = math::multiply_add(weights[gate][lane], state[lane], sums[gate * rows + row]);
          }
        }
      }
      add_up<config::gates * rows, team / 2>(sums, team_mask, 0, [&](int number, Value total) {
        known(number / rows, number % rows * args_.own_units + unit) = total;
      });
    }
  }

  void run_cell(Index item, Point at, const Cell::Inputs& inputs, Value* next_hidden) const {
    Value results[config::gates + config::states];
#pragma unroll
    for (int i = 0; i < config::gates + config::states; ++i) results[i] = known(i, item);
    Value states[config::states];
#pragma unroll
    for (int state = 0; state < config::states; ++state) states[state] = new_state(args_, state, at, inputs, results);
#pragma unroll
    for (int state = 0; state < config::states; ++state) known(config::gates + state, item) = states[state];
    Value* const place = next_hidden + (at[2] - first_row_) * args_.pitch + at[3];
    if constexpr (config::cluster == 1) {
      *place = states[0];
    } else {
#pragma unroll
      for (int rank = 0; rank < config::cluster; ++rank) *cluster::in_block(place, rank) = states[0];
    }
  }

  const Arguments& args_;
  Index group_;
  Index direction_;
  Index first_row_;
  Index first_unit_;
  u32 phase_ = 0;          ///< The barriers that it has arrived at.
  Value* hidden_;          ///< [buffer, row, unit], padded with zeros.
  WeightVector* weights_;  ///< [gate, own unit, summed unit], padded with zeros.
  Value* known_;
};

extern "C" __global__ void __launch_bounds__(config::threads) recurrence(const __grid_constant__ Arguments args) {
  Block block{args};
  pdl_wait(false);
  block.run();
}
