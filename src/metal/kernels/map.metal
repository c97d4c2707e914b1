// A threadgroup owns a run of elements, and its threads take them in turn, so that neighbours touch neighbours.
inline void run(thread const Operands& at, ThreadPosition here) {
  const Index first = here.group * (group_size * elements_per_thread) + here.thread_index;
  for (int turn = 0; turn < elements_per_thread; ++turn) {
    const Index element = first + turn * group_size;
    if (element < size::elements(at)) store(at, element, Results{});
  }
}
