// The loop of an RNN, as a persistent kernel. A group of blocks runs all steps of one direction for some rows of the
// batch, and each of them owns a range of the units. A block keeps as many of its weights in shared memory as fit. At
// each step, every block needs all of state 0:
//
// - If the group is a cluster, or one block, each writes its part to every block's shared memory. That has two buffers,
//   so one barrier a step is enough.
// - A large layer needs the shared memory of the whole GPU, and so is a cooperative launch. Its blocks pass their parts
//   through an Exchange in global memory.
//
// A step is short enough for its index arithmetic to count, so all that follows from the units is compiled in.
#include "recurrence_products.cuh"

#include "cluster.cuh"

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
    weights_ = reinterpret_cast<WeightVector*>(hidden_ + config::hidden_buffers * state_values());
    products_ = reinterpret_cast<Value*>(weights_ + kept_vectors());
    states_ = products_ + config::slices * rows * args.product_pitch;
  }

  void run() {
    keep_weights();
    if constexpr (!config::is_cooperative) {
      for (Index i = threadIdx.x; i < config::hidden_buffers * state_values(); i += config::threads) hidden_[i] = 0;
      arrive(), wait();
    }
    do {
      run_steps();
      first_row_ += args_.tile_pitch;
    } while (config::is_cooperative && first_row_ < args_.batch);
  }

 private:
  void run_steps() {
    for_each_item(0, [&](Index item, Point at) {
#pragma unroll
      for (int state = 0; state < config::states; ++state)
        state_of(state, item) = initial_state(args_, state, {at[0], at[2], at[3]});
    });
    for (Index count = 0; count < args_.steps; ++count, ++phase_) {
      for_each_item(0, [&](Index item, Point at) { publish({at[2] - first_row_, at[3]}, state_of(0, item)); });
      // A cluster's barrier would wait for accesses to global memory, so they come after the arrival.
      arrive();
      Cell::Inputs first_inputs{};
      const Point first = point_of(threadIdx.x, step_at(count));
      if (threadIdx.x < items() && exists(first)) first_inputs = Cell::read(args_, first, 1);
      if (count > 0) write_states(step_at(count - 1));
      wait();

      multiply_state();
      __syncthreads();
      for_each_item(step_at(count), [&](Index item, Point at) {
        run_cell(item, at, item == threadIdx.x ? first_inputs : Cell::read(args_, at, 1));
      });
    }
    write_states(step_at(args_.steps - 1));
  }

  Index step_at(Index count) const { return direction_ < args_.forward_directions ? count : args_.steps - 1 - count; }

  static void arrive() {
    if constexpr (config::cluster > 1) cluster::arrive();
  }
  static void wait() { config::cluster > 1 ? cluster::wait() : __syncthreads(); }

  Index state_values() const { return rows * args_.pitch; }

  OwnState own_state() const {
    return {hidden_ + (config::hidden_buffers > 1 ? phase_ % 2 * state_values() : 0), args_.pitch};
  }

  Exchange exchange() const {
    Value* const buffer = args_.exchange + (group_ * 2 + phase_ % 2) * state_values();
    return {args_, buffer, phase_, smaller(rows, args_.batch - first_row_)};
  }

  void publish(StatePlace at, Value value) const {
    if constexpr (config::is_cooperative) return exchange().publish(at, value);
    Value* const place = own_state().first + at.row * args_.pitch + at.unit;
#pragma unroll
    for (int rank = 0; rank < config::cluster; ++rank)
      *(config::cluster > 1 ? cluster::in_block(place, rank) : place) = value;
  }

  /// Multiplies what all blocks have published. Teams read it once for each unit, so they need a copy of an Exchange.
  void multiply_state() const {
    const auto weights = [&](Index column, Index k) { return weights_at(column, k); };
#if BATON_TENSOR_CORES
    if constexpr (config::is_cooperative) return multiply(args_, exchange(), weights, products_);
#endif
    if constexpr (config::is_cooperative) copy_exchange();
    multiply(args_, own_state(), weights, products_);
  }

  void copy_exchange() const {
    constexpr int count = smaller(rows, 4);
    for (Index first = 0; first < state_values(); first += count * config::threads * Weights::width) {
      const auto place_of = [&](int i) {
        const auto [row, unit] = divide(first + (i * config::threads + threadIdx.x) * Weights::width, args_.pitch);
        return StatePlace{row, unit};
      };
      Vector vectors[count];
      exchange().receive(vectors, place_of);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        if (place_of(i).row < rows) own_state().at(place_of(i)) = vectors[i];
      }
    }
    __syncthreads();
  }

  void run_cell(Index item, Point at, const Cell::Inputs& inputs) const {
    Value results[config::gates + config::states] = {};
    constexpr int width = config::gates == 4 ? 4 : 1;
    const auto [row, unit] = divide(item, args_.own_units);
#pragma unroll
    for (int i = 0; i < config::slices * config::gates; i += width) {
      const int gate = i % config::gates;
      const Index first = (i / config::gates * rows + row) * args_.product_pitch + unit * config::gates + gate;
      const auto parts = *reinterpret_cast<const Lanes<Value, width>*>(products_ + first);
#pragma unroll
      for (int lane = 0; lane < width; ++lane) results[gate + lane] += parts[lane];
    }
#pragma unroll
    for (int state = 0; state < config::states; ++state) results[config::gates + state] = state_of(state, item);
    Value states[config::states];
#pragma unroll
    for (int state = 0; state < config::states; ++state) states[state] = new_state(args_, state, at, inputs, results);
#pragma unroll
    for (int state = 0; state < config::states; ++state) state_of(state, item) = states[state];
  }

  void write_states(Index step) const {
    for_each_item(step, [&](Index item, Point at) {
#pragma unroll
      for (int state = 0; state < config::states; ++state) {
        const Lanes<Value, 1> result{state_of(state, item)};
        finish<Outputs>(args_, {state * args_.directions + at[0], at[1], at[2], at[3]}, 1, result);
      }
    });
  }

  /// An item is one row of one of the block's units.
  Index items() const { return rows * args_.own_units; }

  Value& state_of(int state, Index item) const { return states_[state * items() + item]; }

  Point point_of(Index item, Index step) const {
    const auto [row, unit] = divide(item, args_.own_units);
    return {direction_, step, first_row_ + row, first_unit_ + unit};
  }
  bool exists(Point at) const { return at[2] < args_.batch && at[3] < args_.units; }

  /// Calls `visit(item, point)` for this thread's items.
  void for_each_item(Index step, const auto& visit) const {
#pragma unroll 1
    for (Index item = threadIdx.x; item < items(); item += config::threads) {
      if (const Point at = point_of(item, step); exists(at)) visit(item, at);
    }
  }

  Index kept_vectors() const { return args_.kept_columns * args_.pitch / Weights::width; }

  void keep_weights() const {
#pragma unroll 8
    for (Index i = threadIdx.x; i < kept_vectors(); i += config::threads) {
      const auto [column, k] = divide(i * Weights::width, args_.pitch);
      weights_[i] = weights_from_memory(column, k);
    }
  }

  /// Padding loads the first weights and drops them, so that there is no branch between the loads.
  WeightVector weights_from_memory(Index column, Index k) const {
    const auto [own, gate] = divide(column, config::gates);
    const bool is_inside = first_unit_ + own < args_.units && k < args_.units;
    const Point at{direction_, gate, is_inside ? first_unit_ + own : 0, is_inside ? k : 0};
    const WeightVector loaded = WeightVector::of(values_of<Weights>(args_, at, args_.units - at[3]));
    return is_inside ? loaded : WeightVector{};
  }

  WeightVector weights_at(Index column, Index k) const {
    if (args_.kept_columns < config::gates * args_.own_units && column >= args_.kept_columns)
      return weights_from_memory(column, k);
    return weights_[u32(column) * (u32(args_.pitch) / Weights::width) + u32(k) / Weights::width];
  }

  const Arguments& args_;
  Index group_;
  Index direction_;
  Index first_row_;
  Index first_unit_;
  u32 phase_ = 0;          ///< The steps that it has run, for all its rows.
  Value* hidden_;          ///< The block's own buffers of state 0.
  WeightVector* weights_;  ///< [own unit, gate, summed unit], padded with zeros.
  Value* products_;
  Value* states_;  ///< [state, item].
};

extern "C" __global__ void __launch_bounds__(config::threads) recurrence(const __grid_constant__ Arguments args) {
  Block block{args};
  pdl_wait(false);
  block.run();
}
