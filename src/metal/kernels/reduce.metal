// The threads of a row reduce it once for each reduction, and then write the outputs.
inline void run(thread const Operands& at, ThreadPosition here) {
  const RowThreads threads = row_threads_of(at, here);
  const Results results = reduce_each(at, threads);
  if (!threads.has_row) return;
  if (threads.lane == 0) store_reduced(at, threads.row, 0, results);
  if (!has_whole_outputs) return;
  for (Index position = threads.lane; position < size::length(at); position += threads.lanes) {
    store_whole(at, threads.row, position, results);
  }
}
