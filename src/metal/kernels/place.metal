// A thread's position in the grid. Each kernel file defines `run(at, here)`, which the generated entry point calls.
// `at` holds the operands, and the generated functions read and write through it.
struct ThreadPosition {
  int pass;  // A shader may be dispatched several times in a row, and hand results on through `at.workspace`.
  Index group;
  int thread_index;  // The thread's number in its threadgroup.
  threadgroup long* scratch;
};

// A position along several axes. Finding it takes divisions, so a kernel does that before its loop.
template <int rank>
struct Indices {
  Index along[rank + 1];  // An array may not be empty.
};

inline void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

inline Index smaller(Index x, Index y) { return x < y ? x : y; }
inline Index blocks_of(Index size, Index count) { return (count + size - 1) / size; }
