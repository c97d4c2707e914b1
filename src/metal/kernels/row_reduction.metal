// Several threads of a threadgroup reduce one row. Each of these *lanes* takes every `lanes`th element. Threads are
// numbered so that their loads coalesce: neighbouring threads share a row if it is contiguous, and otherwise take
// neighbouring rows.
struct RowThreads {
  Index row;
  bool has_row;  // Threads without one repeat the last row, because every thread must reach the barriers.
  int lane;
  int lanes;
  int spacing;  // In threads, from one lane to the next.
};

// `block` counts the threadgroups that cover all the rows once.
inline RowThreads row_threads_of(thread const Operands& at, ThreadPosition here, Index block) {
  const int lanes = int(size::lanes(at));
  const bool lanes_are_neighbours = size::lanes_are_neighbours(at) != 0;
  const int rows_per_group = group_size / lanes;
  const int lane = lanes_are_neighbours ? here.thread_index % lanes : here.thread_index / rows_per_group;
  const int row_in_group = lanes_are_neighbours ? here.thread_index / lanes : here.thread_index % rows_per_group;
  const Index row = block * rows_per_group + row_in_group;
  const Index rows = size::row_count(at);
  return RowThreads{smaller(row, rows - 1), row < rows, lane, lanes, lanes_are_neighbours ? 1 : rows_per_group};
}

// One lane's share of the positions from `begin` up to `end`. It calls `elements.next` for each of them in turn.
template <class Reducer, class Elements>
inline Reducer reduce_lane(thread const Operands& at, RowThreads threads, Elements elements, Index begin, Index end) {
  // Summing in two levels keeps the rounding error of a long row small.
  const Index stretch = 128 * threads.lanes;
  Reducer total = Reducer::none();
  for (Index start = begin + threads.lane; start < end; start += stretch) {
    Reducer part = Reducer::none();
    const Index stop = smaller(start + stretch, end);
    for (Index position = start; position < stop; position += threads.lanes) {
      part = Reducer::merge(part, Reducer::of(elements.next(at, position), position));
    }
    total = Reducer::merge(total, part);
  }
  return total;
}
