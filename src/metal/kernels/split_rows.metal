// Where the rows are few and long, several threadgroups share each row. Threadgroups can't wait for each other, so that
// takes a pass for each reduction and one for the outputs. Pass `i` merges the partial results of the reductions before
// `i` from the workspace, and writes its own split's partial result of reduction `i` there. With one split, pass 0 does
// it all.
struct RowSplit {
  ThreadPosition here;
  RowThreads threads;
  RowIndices row;
  Index number;
  Index begin;
  Index end;
};

inline RowSplit row_split_of(thread const Operands& at, ThreadPosition here) {
  const RowThreads threads = row_threads_of(at, here, here.group % size::row_blocks(at));
  const Index number = here.group / size::row_blocks(at);
  const Index begin = number * size::split_length(at);
  return RowSplit{here,   threads, row_indices_at(at, threads.row),
                  number, begin,   smaller(begin + size::split_length(at), size::length(at))};
}

// Each has 16 bytes, which hold the largest reducer.
template <class Reducer>
inline device Reducer* partial_result(thread const Operands& at, int reduction, Index row, Index split) {
  return (device Reducer*)(at.workspace + 2 * ((reduction * size::row_count(at) + row) * size::splits(at) + split));
}

template <class Term>
struct RowElements {
  RowIndices row;
  Results results;

  typename Term::Type next(thread const Operands& at, Index position) {
    return Term::element(at, row, position, results);
  }
};

// The result of a reduction, for every lane, if this pass can know it. `Term::element` gives what is reduced.
template <class Reducer, class Term>
inline Reducer reduce_row(thread const Operands& at, RowSplit split, int reduction, Results results) {
  const RowThreads threads = split.threads;
  const bool is_split = size::splits(at) > 1;
  Reducer total = Reducer::none();
  if (is_split && split.here.pass < reduction) return total;

  if (is_split && split.here.pass > reduction) {
    for (Index other = threads.lane; other < size::splits(at); other += threads.lanes) {
      const Reducer partial = *partial_result<Reducer>(at, reduction, threads.row, other);
      total = Reducer::merge(total, partial);
    }
  } else {
    total = reduce_lane<Reducer>(at, threads, RowElements<Term>{split.row, results}, split.begin, split.end);
  }
  total = merge_lanes(split.here, total, threads.lanes, threads.spacing);
  if (is_split && split.here.pass == reduction && threads.has_row && threads.lane == 0) {
    *partial_result<Reducer>(at, reduction, threads.row, split.number) = total;
  }
  return total;
}
