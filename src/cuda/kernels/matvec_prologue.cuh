// The rows of `a` in shared memory. The consumer warps compute them once for the block, by the Exprs of a Reduce: a
// norm, a gated activation, or a plain copy. A team of whole warps takes each row.
#pragma once

#include "stage_ring.cuh"

constexpr int consumer_threads = consumers * warp_size;

class Activations {
  static constexpr int team = consumer_threads / tile_rows;
  static constexpr int stride = team * group;
  using Group = Pack<ElementA, group>;

 public:
  /// Starts to load this thread's first groups.
  Activations(const Arguments& args, Index top)
      : args_(args),
        row_(top + threadIdx.x / team),
        first_(threadIdx.x % team * group),
        end_(row_ < args.m ? args.k : 0) {
#pragma unroll
    for (int i = 0; i < kept_groups; ++i) {
      if (first_ + i * stride < end_) kept_[i] = Elements::read(args, {row_, first_ + i * stride}, group);
    }
  }

  /// Runs the reductions from `pass` on, and fills the rows. Zeros follow the last row, and the end of k.
  template <int pass = 0>
  void compute(bool stores_link) {
    if constexpr (pass < reductions) {
      typename Pass<pass>::State state;
      for_each_group([&](Point at, const Elements::Inputs& inputs) {
        const auto terms = Pass<pass>::terms(args_, at, inputs, results_);
#pragma unroll
        for (int lane = 0; lane < group; ++lane) state.take(terms[lane], at[1] + lane);
      });
      Pass<pass>::result(results_) = merge_team<pass>(state).result();
      compute<pass + 1>(stores_link);
    } else {
      for_each_group([&](Point at, const Elements::Inputs& inputs) {
        const Elements::Values values = Elements::evaluate(args_, at, inputs, results_);
        if (stores_link) Elements::write(args_, at, group, values);
        group_at(args_, threadIdx.x / team, at[1]) = values.output0;
      });
#pragma unroll 1
      for (Index depth = end_ + first_; depth < args_.k_tiles * tile_depth; depth += stride)
        group_at(args_, threadIdx.x / team, depth) = {};
      named_barrier_sync(1, consumer_threads);
    }
  }

  /// One step of padding puts neighbouring rows in different banks.
  static Group& group_at(const Arguments& args, int row, int depth) {
    const int pitch = args.k_tiles * tile_depth + step_depth;
    return shared_at<Group>(StageRing::memory(0) + StageRing::bytes + (row * pitch + depth) * sizeof(ElementA));
  }

 private:
  void for_each_group(const auto& visit) const {
#pragma unroll
    for (int i = 0; i < kept_groups; ++i) {
      if (first_ + i * stride < end_) visit(Point{row_, first_ + i * stride}, kept_[i]);
    }
#pragma unroll 1
    for (Index depth = first_ + kept_groups * stride; depth < end_; depth += stride)
      visit(Point{row_, depth}, Elements::read(args_, {row_, depth}, group));
  }

  template <int pass, class State>
  static State merge_team(State state) {
#pragma unroll
    for (int mask = 1; mask < warp_size; mask *= 2) state.merge(reduction::exchanged(state, mask));
    constexpr int team_warps = team / warp_size;
    __shared__ Lanes<u8, sizeof(State)> memory[consumers];
    State* const states = reinterpret_cast<State*>(memory) + threadIdx.x / team * team_warps;
    states[threadIdx.x % team / warp_size] = state;
    named_barrier_sync(1, consumer_threads);
    State whole = states[0];
#pragma unroll
    for (int warp = 1; warp < team_warps; ++warp) whole.merge(states[warp]);
    return whole;
  }

  const Arguments& args_;
  Index row_, first_, end_;
  Elements::Inputs kept_[kept_groups]{};
  Results results_{};
};
