// A Scatter in place. No two updates go to one row, so a thread simply stores one element of one update.
inline void run(thread const Operands& at, ThreadPosition here) {
  const Index element = here.group * group_size + here.thread_index;
  if (element >= size::elements(at)) return;
  const Index update = element / size::slice_length(at);
  const Index column = element - update * size::slice_length(at);
  const long row = rows(at, update);
  if (row < 0 || row >= long(size::row_count(at))) return;
  store(at, Index(row) * size::slice_length(at) + column, Results{updates(at, element)});
}
