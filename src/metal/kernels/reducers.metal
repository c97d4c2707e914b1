// The kinds of reduction, and how threads merge their partial results: by shuffles within a SIMD-group, and through
// threadgroup memory beyond it. Where the width of a SIMD-group is not known, `simd_width` is 1, and nothing is
// shuffled.
inline float shuffle_xor(float x, int mask) { return metal::simd_shuffle_xor(x, ushort(mask)); }
inline int shuffle_xor(int x, int mask) { return metal::simd_shuffle_xor(x, ushort(mask)); }
inline bool shuffle_xor(bool x, int mask) { return shuffle_xor(int(x), mask) != 0; }

// Metal shuffles no 64-bit type.
inline long shuffle_xor(long x, int mask) {
  const ulong high = uint(shuffle_xor(int(x >> 32), mask));
  return long(high << 32 | uint(shuffle_xor(int(x), mask)));
}

template <class T>
struct Sum {
  T value;
  static Sum none() { return Sum{T(0)}; }
  static Sum of(T element, Index) { return Sum{element}; }
  static Sum merge(Sum x, Sum y) { return Sum{math::add(x.value, y.value)}; }
  static Sum shuffled(Sum x, int mask) { return Sum{shuffle_xor(x.value, mask)}; }
  static T result(Sum sum) { return sum.value; }
};

// `simd_max` and `simd_min` would drop a NaN, so these two are shuffled.
template <class T>
struct Max {
  T value;
  static Max none() { return Max{lowest(T(0))}; }
  static Max of(T element, Index) { return Max{element}; }
  static Max merge(Max x, Max y) { return Max{math::maximum(x.value, y.value)}; }
  static Max shuffled(Max x, int mask) { return Max{shuffle_xor(x.value, mask)}; }
  static T result(Max most) { return most.value; }
};

template <class T>
struct Min {
  T value;
  static Min none() { return Min{highest(T(0))}; }
  static Min of(T element, Index) { return Min{element}; }
  static Min merge(Min x, Min y) { return Min{math::minimum(x.value, y.value)}; }
  static Min shuffled(Min x, int mask) { return Min{shuffle_xor(x.value, mask)}; }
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
  static ArgMax shuffled(ArgMax x, int mask) {
    return ArgMax{shuffle_xor(x.value, mask), shuffle_xor(x.position, mask)};
  }
  static long result(ArgMax best) { return best.position; }
};

template <class Reducer>
inline Reducer merge_in_simdgroup(Reducer total, int spacing, int span) {
  for (int mask = spacing; mask < span && mask < simd_width; mask *= 2) {
    total = Reducer::merge(total, Reducer::shuffled(total, mask));
  }
  return total;
}

inline Sum<float> merge_in_simdgroup(Sum<float> total, int spacing, int span) {
  if (simd_width > 1 && spacing == 1 && span >= simd_width) return Sum<float>{metal::simd_sum(total.value)};
  return merge_in_simdgroup<Sum<float>>(total, spacing, span);
}

// Merges the results of each set of `lanes` threads that lie `spacing` apart, and gives it to them all. Both numbers
// are powers of two. Every thread of the threadgroup must call it.
template <class Reducer>
inline Reducer merge_lanes(ThreadPosition here, Reducer total, int lanes, int spacing) {
  const int radix = 8;  // So one round merges the SIMD-groups of 256 threads.
  const int span = lanes * spacing;
  total = merge_in_simdgroup(total, spacing, span);

  threadgroup Reducer* partials = (threadgroup Reducer*)here.scratch;
  for (int distance = spacing < simd_width ? int(simd_width) : spacing; distance < span; distance *= radix) {
    const int reach = metal::min(span, distance * radix);
    const int first = here.thread_index & ~(reach - distance);
    partials[here.thread_index] = total;
    barrier();  // The partials are written.
    total = Reducer::none();
    for (int offset = 0; offset < reach; offset += distance) {
      const Reducer other = partials[first + offset];
      total = Reducer::merge(total, other);
    }
    barrier();  // The partials are read.
  }
  return total;
}
