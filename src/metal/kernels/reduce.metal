// The threads of a row reduce it once for each reduction, and then write the outputs.
inline void run(thread const Operands& at, ThreadPosition here) {
  const RowSplit split = row_split_of(at, here);
  const RowThreads threads = split.threads;
  const Results results = reduce_each(at, split);
  if (!threads.has_row || (size::splits(at) > 1 && here.pass < reduction_count)) return;
  if (threads.lane == 0 && split.number == 0) store_reduced(at, split.row, 0, results);
  if (!has_whole_outputs) return;
  for (Index position = split.begin + threads.lane; position < split.end; position += threads.lanes) {
    store_whole(at, split.row, position, results);
  }
}
