// What the kernels share. This folder is compiled once for each instruction set, which BATON_ISA names.
#pragma once

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "cpu/kernels/kernels.hpp"

/// For loops over arrays of vectors, which stay in registers only if every index is a constant.
#define BATON_UNROLLED _Pragma("GCC unroll 16")
#define BATON_NOT_UNROLLED _Pragma("GCC unroll 1")

/// For loops of plain code over a chunk, which the compiler then vectorises.
#define BATON_VECTORISED _Pragma("omp simd")

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;

template <class T>
using Vector = hn::Vec<Tag<T>>;

template <class T>
inline constexpr int lanes = HWY_MAX_BYTES / sizeof(T);

inline constexpr int register_count = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 16 : 32;

/// Six rows of this many accumulators leave registers for a row of B and an element of A.
inline constexpr int panel_vectors = register_count / 8;

// The entries of the table.
CopyKernel reader(DType dtype);
CopyKernel writer(DType dtype);
AccumulateKernel accumulate(DType type);
void gather(const GatherBlock& block);
void iota(int64_t first, std::span<int64_t> to);
bool add_offsets(Offsets from, std::span<const int64_t> indices, int64_t limit, int64_t stride, int64_t* to);
void copy_planes(const Planes& from, const Planes& to, int64_t planes, Extent extent);
void transpose_planes(const Planes& from, const Planes& to, int64_t planes, Extent extent);
void blend(const BlendBlock& block);
ElementwiseKernel function(Op op, DType type);
ElementwiseKernel activation(Activation activation);
ElementwiseKernel conversion(DType from, DType to);
ElementwiseKernel narrowing(DType to);
RowKernel row_function(RowOp op);
Reducer reducer(Combine combine, DType type);
GemmKernel gemm(DType type);
WindowKernel window(WindowOp op, DType type);
BandKernel band_window(WindowOp op);
void planes_to_band(const Rows& planes, std::span<const std::int32_t> places, float* band);
void planar_window(WindowOp op, const PlanarBlock& block);
void pool_lines(WindowOp op, const Planes& from, std::span<const PooledLine> lines, const Planes& to, Extent extent);
GemmKernel bf16_gemm(Bf16Dots dots);
GemmKernel byte_dot_gemm(ByteDots dots, DType a, DType b);
GemmKernel int8_gemm(DType a, DType b);
void interleave(int group, const Rows& from, const Rows& to, Extent extent);
GemvKernel gemv(DType type);
TinyGemmKernel tiny(Extent extent);
Winograd winograd();
extern const QuantisedKernels quantised_kernels;

template <class T>
HWY_INLINE T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

template <class T>
HWY_INLINE const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

template <class T>
HWY_INLINE T* element(const Rows& rows, int64_t row, int64_t column) {
  return as<T>(rows.data) + row * rows.pitch + column;
}

template <class T>
HWY_INLINE Vector<T> splat(T value) {
  return hn::Set(Tag<T>{}, value);
}

/// Calls `Choice<T>::get` for the C++ type of a held dtype.
template <template <class> class Choice, class... Keys>
auto for_held_type(DType type, Keys... keys) {
  switch (type) {
    case DType::f64: return Choice<double>::get(keys...);
    case DType::f32: return Choice<float>::get(keys...);
    case DType::i64: return Choice<int64_t>::get(keys...);
    default: return Choice<std::int32_t>::get(keys...);
  }
}

/// The ElementwiseKernel that calls `run` for each row.
template <void (*run)(const ElementwiseArgs& row)>
void each_row(const ElementwiseArgs& call) {
  ElementwiseArgs row = call;
  for (int64_t left = call.rows; left > 0; --left) {
    run(row);
    row.out += row.out_pitch;
    BATON_UNROLLED
    for (int place = 0; place < 3; ++place) row.arguments[place].data += row.arguments[place].pitch;
  }
}

/// Hints that never fault. The address is an integer because it may lie outside any object.
HWY_INLINE void prefetch_near(std::uintptr_t address) { __builtin_prefetch(std::bit_cast<const void*>(address), 0, 3); }
HWY_INLINE void prefetch_far(std::uintptr_t address) { __builtin_prefetch(std::bit_cast<const void*>(address), 0, 2); }
HWY_INLINE std::uintptr_t address_of(const void* pointer) { return std::bit_cast<std::uintptr_t>(pointer); }

template <class D>
HWY_INLINE hn::Mask<D> first_lanes([[maybe_unused]] D d, int64_t count) {
#if HWY_MAX_BYTES == 64
  return {static_cast<decltype(hn::Mask<D>::raw)>((1U << count) - 1)};  // FirstN branches on large counts.
#else
  return hn::FirstN(d, count);
#endif
}

/// The first `count` lanes, and zeros. `count` is less than a vector, and nothing past it is touched.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
  if constexpr (HWY_MAX_BYTES >= 32) {
    return hn::MaskedLoad(first_lanes(d, count), d, from);
  } else if constexpr (hn::MaxLanes(D{}) == 1) {
    return hn::Zero(d);
  } else {
    const hn::Half<D> half;
    constexpr int64_t split = hn::MaxLanes(hn::Half<D>{});
    if (count < split) return hn::Combine(d, hn::Zero(half), load_first(half, from, count));
    return hn::Combine(d, load_first(half, from + split, count - split), hn::LoadU(half, from));
  }
}

/// AVX2 has masked stores too, but on AMD's cores they are slower than a store for each bit of `count`.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  if constexpr (HWY_MAX_BYTES >= 64) {
    hn::BlendedStore(value, first_lanes(d, count), d, to);
  } else if constexpr (hn::MaxLanes(D{}) > 1) {
    const hn::Half<D> half;
    constexpr int64_t split = hn::MaxLanes(hn::Half<D>{});
    if (count < split) return store_first(hn::LowerHalf(half, value), half, to, count);
    hn::StoreU(hn::LowerHalf(half, value), half, to);
    store_first(hn::UpperHalf(half, value), half, to + split, count - split);
  }
}

/// The same for any count up to a whole vector.
template <class D>
HWY_INLINE hn::Vec<D> load_up_to(D d, const hn::TFromD<D>* from, int64_t count) {
  return HWY_MAX_BYTES < 32 && count == hn::MaxLanes(d) ? hn::LoadU(d, from) : load_first(d, from, count);
}

template <class D>
HWY_INLINE void store_up_to(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t count) {
  if (HWY_MAX_BYTES < 64 && count == hn::MaxLanes(d)) return hn::StoreU(value, d, to);
  store_first(value, d, to, count);
}

/// A kernel's `Edge` parameter is one of these two: loads and stores of full vectors, or masked ones for a row's tail.
template <class T>
struct Full {
  static constexpr int64_t count = lanes<T>;

  HWY_INLINE Vector<T> load(const T* from) const { return hn::LoadU(Tag<T>{}, from); }
  HWY_INLINE void store(Vector<T> value, T* to) const { hn::StoreU(value, Tag<T>{}, to); }
};

template <class T>
struct Tail {
  int64_t count;

  HWY_INLINE Vector<T> load(const T* from) const { return load_up_to(Tag<T>{}, from, count); }
  HWY_INLINE void store(Vector<T> value, T* to) const { store_up_to(value, Tag<T>{}, to, count); }
};

/// Copies contiguous runs of one length, which is above 0.
template <class T>
struct RunCopier {
  /// From this many bytes on, the C library's copy is the faster, since it can write cache lines without reading them.
  static constexpr int64_t least_library_bytes = 4096;

  int64_t whole;
  Tail<T> tail;

  HWY_INLINE explicit RunCopier(int64_t count) : whole((count - 1) / lanes<T> * lanes<T>), tail{count - whole} {}

  HWY_INLINE void copy(const T* from, T* to) const {
    if (whole * sizeof(T) >= least_library_bytes) [[unlikely]] {
      std::memmove(to, from, (whole + tail.count) * sizeof(T));
      return;
    }
    for (int64_t done = 0; done < whole; done += lanes<T>) Full<T>{}.store(Full<T>{}.load(from + done), to + done);
    tail.store(tail.load(from + whole), to + whole);
  }
};

/// `sum += x * y`. Left to choose among x86's forms of this, GCC moves the sums from register to register and spills.
template <class V>
HWY_INLINE void add_product(V& sum, V x, V y) {
#if HWY_ARCH_X86 && HWY_NATIVE_FMA
  auto raw = sum.raw;  // An operand that is part of a struct would keep the whole struct in memory.
  if constexpr (std::is_same_v<hn::TFromV<V>, float>) {  // NOLINT(bugprone-branch-clone): it ignores the asm's text.
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw));
  }
  sum = V{raw};
#else
  sum = hn::MulAdd(x, y, sum);
#endif
}

/// Reduces a vector's lanes with `combined`, a function of two vectors.
template <class D, class Combined>
HWY_INLINE hn::TFromD<D> reduce_lanes(D /*d*/, hn::Vec<D> vector, Combined combined) {
  if constexpr (hn::MaxLanes(D{}) == 1) {
    return hn::GetLane(vector);
  } else {
    const hn::Half<D> half;
    return reduce_lanes(half, combined(hn::LowerHalf(half, vector), hn::UpperHalf(half, vector)), combined);
  }
}

/// NaN if either is, which Highway's own Max and Min don't promise.
template <class V>
HWY_INLINE V greatest(V x, V y) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    // x86's instruction already gives its second operand if either is NaN.
    return HWY_ARCH_X86 ? hn::IfThenElse(hn::IsNaN(x), x, hn::Max(x, y))
                        : hn::IfThenElse(hn::Or(hn::Gt(x, y), hn::IsNaN(x)), x, y);
  } else {
    return hn::Max(x, y);
  }
}

template <class V>
HWY_INLINE V least(V x, V y) {
  if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::IfThenElse(hn::Or(hn::Lt(x, y), hn::IsNaN(x)), x, y);
  } else {
    return hn::Min(x, y);
  }
}

/// A NaN `value` stays NaN. The limits must not be NaN.
template <class V>
HWY_INLINE V clamped(V value, V low, V high) {
#if HWY_ARCH_X86
  return hn::Min(high, hn::Max(low, value));  // These instructions give their second operand if either is NaN.
#else
  const V raised = hn::IfThenElse(hn::Lt(value, low), low, value);
  return hn::IfThenElse(hn::Gt(raised, high), high, raised);
#endif
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
