// A team of threads folds one row: each lane takes every `lanes`th element, and the lanes then meet in a tree in
// threadgroup memory. Where rows lie side by side in memory, so do their teams' lanes.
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

struct Team {
  Place place;
  Index row;
  bool has_row;  // A team without one repeats the last row, because every thread must reach the barriers.
  int lane;
  int lanes;
  int spacing;  // In threads, from one lane to the next.
};

inline Team team_of(thread const Operands& at, Place place) {
  const int lanes = int(size::lanes(at));
  const int teams = group_size / lanes;
  const int lane = lanes_are_neighbours ? place.member % lanes : place.member / teams;
  const Index row = place.group * teams + (lanes_are_neighbours ? place.member / lanes : place.member % teams);
  const Index rows = size::teams(at);
  return Team{place, smaller(row, rows - 1), row < rows, lane, lanes, lanes_are_neighbours ? 1 : teams};
}

// Every lane gets the result. `Pass::element` gives what is folded.
template <class Fold, class Pass>
inline Fold fold(thread const Operands& at, Team team, Results results) {
  // Two levels keep the rounding of a long sum small.
  const Index stretch = 128 * team.lanes;
  Fold total = Fold::none();
  for (Index start = team.lane; start < size::length(at); start += stretch) {
    Fold part = Fold::none();
    const Index end = smaller(start + stretch, size::length(at));
    for (Index position = start; position < end; position += team.lanes) {
      part = Fold::merge(part, Fold::of(Pass::element(at, team.row, position, results), position));
    }
    total = Fold::merge(total, part);
  }
  if (team.lanes == 1) return total;

  threadgroup Fold* shares = (threadgroup Fold*)team.place.scratch;
  const int member = team.place.member;
  shares[member] = total;
  barrier();
  for (int distance = team.lanes / 2; distance > 0; distance /= 2) {
    if (team.lane < distance) {
      const Fold other = shares[member + distance * team.spacing];
      total = Fold::merge(total, other);
      shares[member] = total;
    }
    barrier();
  }
  total = shares[member - team.lane * team.spacing];
  barrier();
  return total;
}
