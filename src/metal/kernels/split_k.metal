// Split-K, for a product with too few outputs to fill the GPU. In pass 0 each split sums its own range of depth into
// the workspace. Pass 1 adds the splits in order, so the result is the same at every run, and applies the epilogue.
// With one split, pass 0 does it all.
struct DepthRange {
  Index begin;
  Index end;
};

inline DepthRange depth_range(thread const Operands& at, Index split) {
  const Index begin = split * size::split_depth(at);
  return DepthRange{begin, smaller(begin + size::split_depth(at), size::depth(at))};
}

// Where one split's sums for one row go.
struct OutputRow {
  Batch batch;
  Row row;
  Index first_partial;
};

inline OutputRow output_row(thread const Operands& at, Index split, Index batch, Index row) {
  return OutputRow{batch_at(at, batch), row_at(at, row),
                   ((split * size::batches(at) + batch) * size::rows(at) + row) * size::columns(at)};
}

inline device Value* partial_sums(thread const Operands& at) { return (device Value*)at.workspace; }

inline void store_sum(thread const Operands& at, OutputRow output, Index column, Value sum) {
  if (size::splits(at) == 1) {
    store(at, output.batch, output.row, column, Results{sum});
  } else {
    partial_sums(at)[output.first_partial + column] = sum;
  }
}

inline bool is_adding_splits(thread const Operands& at, ThreadPosition here) {
  return size::splits(at) > 1 && here.pass == 1;
}

// A thread owns one element of the output.
inline void add_splits(thread const Operands& at, ThreadPosition here) {
  const Index count = size::batches(at) * size::rows(at) * size::columns(at);
  const Index element = here.group * group_size + here.thread_index;
  if (element >= count) return;
  Value sum = 0;
  for (Index split = 0; split < size::splits(at); ++split) {
    sum = math::add(sum, partial_sums(at)[split * count + element]);
  }
  const Index line = element / size::columns(at);
  store(at, batch_at(at, line / size::rows(at)), row_at(at, line % size::rows(at)), element % size::columns(at),
        Results{sum});
}
