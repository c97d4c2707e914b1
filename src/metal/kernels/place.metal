// A thread's position in the grid. Each kernel file defines `run(at, here)`, which the generated entry point calls. `at`
// holds the operands, and the generated functions read and write through it.
struct ThreadPosition {
  Index group;
  int thread_index;     // The thread's number in its threadgroup.
  int simdgroup;  // The number of its SIMD-group there.
  threadgroup long* scratch;
};

inline void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }

inline Index smaller(Index x, Index y) { return x < y ? x : y; }
inline Index blocks_of(Index size, Index count) { return (count + size - 1) / size; }
