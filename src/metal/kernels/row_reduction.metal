// Several threads of a threadgroup reduce one row. Each of these *lanes* takes every `lanes`th element, and they then
// combine their results in a tree in threadgroup memory. Threads are numbered so that their loads coalesce: neighbouring
// threads share a row if it is contiguous, and otherwise take neighbouring rows.
template <class T>
struct Sum {
  T value;
  static Sum none() { return Sum{T(0)}; }
  static Sum of(T element, Index) { return Sum{element}; }
  static Sum merge(Sum x, Sum y) { return Sum{math::add(x.value, y.value)}; }
  static T result(Sum sum) { return sum.value; }
};

template <class T>
struct Max {
  T value;
  static Max none() { return Max{lowest(T(0))}; }
  static Max of(T element, Index) { return Max{element}; }
  static Max merge(Max x, Max y) { return Max{math::maximum(x.value, y.value)}; }
  static T result(Max most) { return most.value; }
};

template <class T>
struct Min {
  T value;
  static Min none() { return Min{highest(T(0))}; }
  static Min of(T element, Index) { return Min{element}; }
  static Min merge(Min x, Min y) { return Min{math::minimum(x.value, y.value)}; }
  static T result(Min least) { return least.value; }
};

template <class T>
struct ArgMax {
  T value;
  Index position;
  static ArgMax none() { return ArgMax{lowest(T(0)), highest(Index(0))}; }
  static ArgMax of(T element, Index position) { return ArgMax{element, position}; }
  static bool beats(T x, T y) { return x > y || (x != x && y == y); }
  static ArgMax merge(ArgMax x, ArgMax y) {
    if (beats(x.value, y.value) || (!beats(y.value, x.value) && x.position < y.position)) return x;
    return y;
  }
  static long result(ArgMax best) { return best.position; }
};

struct RowThreads {
  ThreadPosition here;
  Index row;
  bool has_row;  // Threads without one repeat the last row, because every thread must reach the barriers.
  int lane;
  int lanes;
  int spacing;  // In threads, from one lane to the next.
};

inline RowThreads row_threads_of(thread const Operands& at, ThreadPosition here) {
  const int lanes = int(size::lanes(at));
  const bool lanes_are_neighbours = size::lanes_are_neighbours(at) != 0;
  const int rows_per_group = group_size / lanes;
  const int lane = lanes_are_neighbours ? here.thread_index % lanes : here.thread_index / rows_per_group;
  const Index row = here.group * rows_per_group + (lanes_are_neighbours ? here.thread_index / lanes : here.thread_index % rows_per_group);
  const Index rows = size::row_count(at);
  return RowThreads{here, smaller(row, rows - 1), row < rows, lane, lanes, lanes_are_neighbours ? 1 : rows_per_group};
}

// Every lane gets the result. `Pass::element` gives what is reduced.
template <class Reducer, class Pass>
inline Reducer reduce_row(thread const Operands& at, RowThreads threads, Results results) {
  // Summing in two levels keeps the rounding error of a long row small.
  const Index stretch = 128 * threads.lanes;
  Reducer total = Reducer::none();
  for (Index start = threads.lane; start < size::length(at); start += stretch) {
    Reducer part = Reducer::none();
    const Index end = smaller(start + stretch, size::length(at));
    for (Index position = start; position < end; position += threads.lanes) {
      part = Reducer::merge(part, Reducer::of(Pass::element(at, threads.row, position, results), position));
    }
    total = Reducer::merge(total, part);
  }
  if (threads.lanes == 1) return total;

  threadgroup Reducer* partials = (threadgroup Reducer*)threads.here.scratch;
  const int thread_index = threads.here.thread_index;
  partials[thread_index] = total;
  barrier();
  for (int distance = threads.lanes / 2; distance > 0; distance /= 2) {
    if (threads.lane < distance) {
      const Reducer other = partials[thread_index + distance * threads.spacing];
      total = Reducer::merge(total, other);
      partials[thread_index] = total;
    }
    barrier();
  }
  total = partials[thread_index - threads.lane * threads.spacing];
  barrier();
  return total;
}
