// A Reduce over [rows, columns]. A team of threads owns a row, and makes one pass over it for each reduction. A short
// row is read once and kept in registers. If the rows, and not the columns, are contiguous in memory, the teams'
// threads are interleaved, so that loads still coalesce.
//
// A few long rows would leave the GPU idle, so each is cut into slices with a team of their own. If those are the
// blocks of a cluster, they merge through shared memory. Otherwise every reduction is a launch, which leaves a partial
// state for each slice in the workspace, and a last launch writes the outputs.
#include "generated.cuh"

#include "cluster.cuh"

constexpr int teams = config::threads / config::team;
constexpr int spacing = config::interleaved ? teams : 1;  // Of a team's members, in threads.
constexpr int stride = config::team * Elements::width;    // Of a member's vectors, in columns.
constexpr int state_bytes = 16;

/// Gives every member the merged state of the whole team. Passes alternate between two halves of shared memory, so each
/// needs only one barrier.
template <int pass, class State>
State merge_team(State state) {
  constexpr int span = spacing * config::team;
#pragma unroll
  for (int mask = spacing; mask < smaller(span, warp_size); mask *= 2) state.merge(reduction::exchanged(state, mask));
  State* const states = reinterpret_cast<State*>(shared_memory + pass % 2 * config::threads * state_bytes);
  if constexpr (spacing == 1 && span > 4 * warp_size) {
    constexpr int warps = span / warp_size;
    if (lane_id() == 0) states[threadIdx.x / warp_size] = state;
    __syncthreads();
    state = states[threadIdx.x / span * warps + threadIdx.x % warps];
#pragma unroll
    for (int mask = 1; mask < warps; mask *= 2) state.merge(reduction::exchanged(state, mask));
  } else if constexpr (span > warp_size) {
    constexpr int step = spacing > warp_size ? spacing : warp_size;
    states[threadIdx.x] = state;
    __syncthreads();
    const State* const first = states + threadIdx.x / span * span + threadIdx.x % spacing;
    state = *first;
#pragma unroll
    for (int other = step; other < span; other += step) state.merge(first[other]);
  }
  return state;
}

/// Gives every block of the cluster the merged state of them all.
template <int pass, class State>
State merge_cluster(State state) {
  if constexpr (config::cluster > 1) {
    __shared__ Lanes<u8, state_bytes> of_blocks[config::cluster];
    if constexpr (pass == 0) cluster::wait();  // A block's shared memory is only there once it has started.
    if (threadIdx.x < config::cluster)
      *cluster::in_block(reinterpret_cast<State*>(of_blocks + blockIdx.x % config::cluster), threadIdx.x) = state;
    cluster::arrive();
    cluster::wait();
    state = *reinterpret_cast<const State*>(of_blocks);
#pragma unroll
    for (int rank = 1; rank < config::cluster; ++rank) state.merge(*reinterpret_cast<const State*>(of_blocks + rank));
  }
  return state;
}

class Member {
 public:
  explicit Member(const Arguments& args) : args_(args), number_(threadIdx.x / spacing % config::team) {
    const auto [group, slice] = divide(blockIdx.x, config::is_sliced ? args.slices : config::cluster);
    slice_ = slice;
    const Index row = group * teams + (config::interleaved ? threadIdx.x % teams : threadIdx.x / config::team);
    // A team past the last row repeats it, and writes nothing.
    writes_ = row < args.rows;
    row_ = smaller(row, args.rows - 1);
    first_ = slice * args.slice_columns + number_ * Elements::width;
    end_ = smaller(args.columns, (slice + 1) * args.slice_columns);
    if constexpr (config::cluster > 1) cluster::arrive();
    pdl_wait();
#pragma unroll
    for (int i = 0; i < config::kept_vectors; ++i) {
      const Index column = first_ + i * stride;
      if (column < end_) kept_[i] = Elements::read(args, {row_, column}, end_ - column);
    }
  }

  /// Runs reduction `pass` and all that follows it.
  template <int pass>
  void run(Results& results) const {
    if constexpr (pass == config::reductions) {
      write(results);
    } else if constexpr (config::is_sliced && pass == config::launch) {
      const auto state = merge_team<pass>(reduce_elements<pass>(results));
      if (number_ == 0 && writes_) state_of<pass>(slice_) = state;
    } else {
      const auto state = config::is_sliced ? reduce_slices<pass>() : reduce_elements<pass>(results);
      Pass<pass>::result(results) = merge_cluster<pass>(merge_team<pass>(state)).result();
      run<pass + 1>(results);
    }
  }

 private:
  /// Vectors in registers are visited even past the row's end. Without branches, the compiler can hoist common terms.
  void for_each_vector(const auto& visit) const {
    if constexpr (config::kept_vectors > 0) {
#pragma unroll
      for (int i = 0; i < config::kept_vectors; ++i) visit(Point{row_, first_ + i * stride}, kept_[i]);
    } else {
      constexpr int in_flight = config::vectors_in_flight;
      for (Index column = first_; column < end_; column += in_flight * stride) {
        Elements::Inputs inputs[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          const Index at = column + i * stride;
          if (at < end_) inputs[i] = Elements::read(args_, {row_, at}, end_ - at);
        }
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
          if (column + i * stride < end_) visit(Point{row_, column + i * stride}, inputs[i]);
        }
      }
    }
  }

  template <int pass>
  auto reduce_elements(const Results& results) const {
    typename Pass<pass>::State state;
    for_each_vector([&](Point at, const Elements::Inputs& inputs) {
      const auto terms = Pass<pass>::terms(args_, at, inputs, results);
#pragma unroll
      for (int lane = 0; lane < Elements::width; ++lane) {
        if (at[1] < end_ && lane < Elements::lanes(end_ - at[1])) state.take(terms[lane], at[1] + lane);
      }
    });
    return state;
  }

  template <int pass>
  auto& state_of(Index slice) const {
    const Index number = (pass * args_.rows + row_) * args_.slices + slice;
    return *reinterpret_cast<typename Pass<pass>::State*>(args_.states + i64{number} * state_bytes);
  }

  template <int pass>
  auto reduce_slices() const {
    typename Pass<pass>::State state;
    for (Index slice = number_; slice < args_.slices; slice += config::team) state.merge(state_of<pass>(slice));
    return state;
  }

  void write(const Results& results) const {
    if (!writes_) return;
    if constexpr (Elements::has_outputs) {
      for_each_vector([&](Point at, const Elements::Inputs& inputs) {
        const Elements::Values values = Elements::evaluate(args_, at, inputs, results);
        if (at[1] < end_) Elements::write(args_, at, end_ - at[1], values);
      });
    }
    if (number_ == 0 && slice_ == 0) finish<Totals>(args_, {row_}, 1, results);
  }

  // A copy. The compiler would load a parameter again in each branch, and so repeat each division by a count.
  const Arguments args_;
  int number_;
  bool writes_;
  Index slice_, row_, first_, end_;
  Elements::Inputs kept_[config::kept_vectors > 0 ? config::kept_vectors : 1]{};
};

extern "C" __global__ void __launch_bounds__(config::threads) reduce(const __grid_constant__ Arguments args) {
  Results results{};
  Member{args}.run<0>(results);
}
