// A threadgroup owns a run of elements, and its threads take them in turn, so that neighbours touch neighbours.
inline void run(thread const Operands& at, Place place) {
  const Index first = place.group * (group_size * elements_per_thread) + place.member;
  for (int turn = 0; turn < elements_per_thread; ++turn) {
    const Index element = first + turn * group_size;
    if (element < size::elements(at)) store(at, element, Results{});
  }
}
