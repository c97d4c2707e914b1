// The reduction operators. Each is a running state, which takes values and other states in any order.
#pragma once

#include "prelude.cuh"

namespace reduction {

template <class T>
struct Sum {
  T value = 0;

  void take(T next, Index /*position*/) { value = math::add(value, next); }
  void merge(Sum other) { take(other.value, 0); }
  T result() const { return value; }
};

template <class T>
struct Max {
  T value = math::lowest<T>();

  void take(T next, Index /*position*/) { value = math::maximum(value, next); }
  void merge(Max other) { take(other.value, 0); }
  T result() const { return value; }
};

template <class T>
struct Min {
  T value = math::highest<T>();

  void take(T next, Index /*position*/) { value = math::minimum(value, next); }
  void merge(Min other) { take(other.value, 0); }
  T result() const { return value; }
};

template <class T>
struct ArgMax {
  T value = math::lowest<T>();
  Index position = math::highest<Index>();

  void take(T next, Index at) {
    const bool is_tie = next == value || (next != next && value != value);
    if (is_tie ? at < position : value < next || next != next) *this = {next, at};
  }
  void merge(ArgMax other) { take(other.value, other.position); }
  i64 result() const { return position; }
};

/// The state of the lane whose number differs from this one's in the bits of `mask`.
template <class State>
State exchanged(State state, int mask) {
  state.value = __shfl_xor_sync(full_mask, state.value, mask);
  if constexpr (requires { state.position; }) state.position = __shfl_xor_sync(full_mask, state.position, mask);
  return state;
}

}  // namespace reduction
