// What generated code and every kernel build on: indices, vectors of elements, and programmatic dependent launch (PDL).
// "generated.cuh" includes this after it has defined Index, which has 32 bits if every offset fits.
#pragma once

#include "math.cuh"

constexpr int warp_size = 32;
constexpr int chunk_bytes = 16;
constexpr u32 full_mask = 0xffffffff;

constexpr auto ceil_div(auto value, auto divisor) { return (value + divisor - 1) / divisor; }
constexpr auto smaller(auto x, auto y) { return x < y ? x : y; }

inline int lane_id() { return threadIdx.x % warp_size; }

/// The shuffle tells the compiler that the number is the same in all lanes.
inline int warp_id() { return __shfl_sync(full_mask, threadIdx.x / warp_size, 0); }

extern __shared__ __align__(1024) u8 shared_memory[];

inline u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Where the compiler has lost track of a pointer's origin, it would use slower, generic accesses.
template <class T>
T* in_global_memory(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

constexpr bool has_pdl = __CUDA_ARCH__ >= 900;

/// Lets the next kernel start, once a thread of every block has called this.
inline void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// With PDL, a kernel may start while the one before it still runs. Until this returns, it may read only constants, and
/// may neither write global memory nor exit. It triggers the next kernel after the wait, or at once if it takes too few
/// blocks to keep that one from fetching its weights.
inline void pdl_wait(bool triggers = true) {
  constexpr int few_blocks = 4;
  if (triggers && gridDim.x <= few_blocks) pdl_trigger();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (triggers) pdl_trigger();
}

/// A positive extent, with the multiplier and shift that divide a 31-bit number by it.
struct Divisor {
  alignas(8) Index value;
  alignas(8) u32 multiplier;
  u32 shift;
};

struct Division {
  Index quotient;
  Index remainder;
};

inline Division divide(Index number, Index divisor) {
  const Index quotient = Unsigned<sizeof(Index)>(number) / Unsigned<sizeof(Index)>(divisor);
  return {quotient, number - quotient * divisor};
}

inline Division divide(Index number, Divisor divisor) {
  if constexpr (sizeof(Index) == 8) return divide(number, divisor.value);
  const Index quotient = (__umulhi(number, divisor.multiplier) + u32(number)) >> divisor.shift;
  return {quotient, number - quotient * divisor.value};
}

/// A place in an index space, in the coordinates that the kernel chose. Each stands for a run of the problem's axes.
struct Point {
  Index coordinates[4];

  Index operator[](int number) const { return coordinates[number]; }
};

/// Values at neighbouring points along the last coordinate. It is aligned so as to move in wide accesses.
template <class T, int width>
struct alignas(smaller(sizeof(T) * width, 16)) Lanes {
  T values[width];

  T& operator[](int lane) { return values[lane]; }
  T operator[](int lane) const { return values[lane]; }
};

/// Such values in their storage format. A load only fills the words, so nothing waits for it until a lane is used.
template <class T, int width>
struct Pack {
  static constexpr int per_word = sizeof(Word<T>) / sizeof(T);
  using Words = Lanes<Word<T>, ceil_div(width, per_word)>;
  using Element = Unsigned<sizeof(T)>;

  Words words;

  Word<T> bits(int lane) const { return words[lane / per_word] >> shift(lane); }
  Compute<T> operator[](int lane) const { return decode<T>(bits(lane)); }

  /// A byte as f32, without a conversion: it becomes the low bits of 2^23.
  f32 real(int lane) const {
    constexpr u32 bias = is_same<T, i8> ? 128 : 0;
    const u32 bits = __byte_perm(words[lane / 4] ^ bias * 0x01010101, __float_as_uint(0x1p23f), 0x7650 + lane % 4);
    return __uint_as_float(bits) - (0x1p23f + bias);
  }

  /// The lane's bits were 0.
  void set_bits(int lane, Word<T> bits) { words[lane / per_word] |= bits << shift(lane); }

  static Pack of(const auto& values) {
    Pack pack{};
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      if constexpr (!is_floating<T> || sizeof(T) != 2 || width == 1) {
        pack.set_bits(lane, encode<T>(values[lane]));
      } else if (lane % 2 == 0) {
        pack.words[lane / 2] = encode_pair<T>(values[lane], values[lane + 1]);
      }
    }
    return pack;
  }

  /// Bytes from f32, rounded to nearest even and saturated. As an integer, NaN gives 0.
  static Pack saturated(const Lanes<f32, width>& values) {
    Pack pack{};
#pragma unroll
    for (int lane = (width - 1) / 2 * 2; lane >= 0; lane -= 2) {
      const f32 next = lane + 1 < width ? values[lane + 1] : 0;
      pack.words[lane / 4] = shift_in_bytes<T>(pack.words[lane / 4], values[lane], next);
    }
    return pack;
  }

  /// `first` is aligned to the pack's size, or to 16 bytes.
  static Pack load(const void* first) {
    if constexpr (width < per_word) {
      return {{*static_cast<const Unsigned<sizeof(T) * width>*>(first)}};
    } else {
      return {*static_cast<const Words*>(first)};
    }
  }

  void store(void* first) const {
    if constexpr (width < per_word) {
      *static_cast<Unsigned<sizeof(T) * width>*>(first) = words[0];
    } else {
      *static_cast<Words*>(first) = words;
    }
  }

  /// The first `count` lanes, `stride` elements apart. `is_vector` says that a whole pack can move at once.
  template <bool is_vector>
  static Pack load(const T* first, Index stride, Index count) {
    if (is_vector && count >= width) return load(first);
    Pack pack{};
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      if (lane < count) pack.set_bits(lane, reinterpret_cast<const Element*>(first)[lane * stride]);
    }
    return pack;
  }

  template <bool is_vector>
  void store(T* first, Index stride, Index count) const {
    if (is_vector && count >= width) return store(first);
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
      if (lane < count) reinterpret_cast<Element*>(first)[lane * stride] = Element(bits(lane));
    }
  }

  /// One lane of the elements from number `first` on of a line, where those outside [0, extent) are 0, as all are
  /// unless `is_inside`. The call for lane 0 loads the whole pack.
  Compute<T> gather(int lane, bool is_inside, const T* line, i64 first, Index extent) {
    if (lane > 0) return (*this)[lane];
    *this = {};
    if (!is_inside || first <= -width || first >= extent) return (*this)[0];
    const Index start = Index(first);
    const T* const address = line + start;
    if (start < 0 || start + width > extent) {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (start + i >= 0 && start + i < extent) set_bits(i, reinterpret_cast<const Element*>(address)[i]);
      }
    } else if (u64(address) % smaller(sizeof(T) * width, 16) == 0) {
      *this = load(address);
    } else {
      *this = load<false>(address, 1, width);
    }
    return (*this)[0];
  }

  /// As `gather`, for a pack that is aligned, and wholly inside or wholly outside.
  Compute<T> gather_aligned(int lane, bool is_inside, const T* first) {
    if (lane == 0) *this = is_inside ? load(first) : Pack{};
    return (*this)[lane];
  }

 private:
  static int shift(int lane) { return lane % per_word * 8 * sizeof(T); }
};

/// As `Pack::gather`, for elements that lie `stride` apart. Packing them would wait for each load.
template <class T, int width>
struct StridedLanes {
  Pack<T, 1> elements[width];

  template <bool may_overhang>
  Compute<T> gather(int lane, bool is_inside, const T* line, i64 first, Index extent, Index stride) {
    if (lane > 0) return elements[lane][0];
    if (may_overhang) is_inside &= first > -width && first < extent;
    const T* address = line + Index(first) * stride;
#pragma unroll
    for (int i = 0; i < width; ++i, address += stride) {
      const bool is_there = is_inside && (!may_overhang || (Index(first) + i >= 0 && Index(first) + i < extent));
      elements[i] = is_there ? Pack<T, 1>::load(address) : Pack<T, 1>{};
    }
    return elements[0][0];
  }
};

/// A TMA descriptor (CUtensorMap).
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Stands for the core's results where Exprs use none.
struct NoResults {};

/// A source's values at a point. `count` is how many points are left along the last coordinate.
template <class Source>
auto values_of(const auto& args, Point at, Index count = Source::width) {
  return Source::value(args, at, Source::read(args, at, count), NoResults{});
}

/// Reads what the outputs' Exprs need, evaluates them and writes them.
template <class Outputs>
void finish(const auto& args, Point at, Index count, const auto& results) {
  Outputs::write(args, at, count, Outputs::evaluate(args, at, Outputs::read(args, at, count), results));
}
