// Where the indices of a vector of columns lie within two vectors of a row, as they do when an image is enlarged,
// halved or mirrored, one permutation replaces a load for each lane.
#pragma once

#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

/// The elements at `places` of one or two vectors, of which `edge` loads the last.
template <int sources, class Edge>
HWY_INLINE Vector<float> permuted(const float* from, Edge edge, Vector<std::int32_t> places) {
  const Tag<float> d;
  if constexpr (sources == 1) {
    return hn::TableLookupLanes(edge.load(from), hn::IndicesFromVec(d, places));
  } else {
    const auto last_lane = splat<std::int32_t>(lanes<float> - 1);
    const auto within_vector = hn::And(places, last_lane);
    return hn::IfThenElse(hn::RebindMask(d, hn::Gt(places, last_lane)),
                          permuted<1>(from + lanes<float>, edge, within_vector),
                          permuted<1>(from, Full<float>{}, within_vector));
  }
}

struct Permutation {
  bool fits;      ///< All indices are in range, and close enough. Otherwise the rest is not set.
  int64_t first;  ///< Where `apply` starts to read. `places` count from there.
  int64_t least;
  int64_t most;
  int64_t loaded;  ///< How many elements `apply` reads.
  Vector<std::int32_t> places;

  /// GCC would compile an implicit constructor without the instruction set that the vector's own needs.
  HWY_INLINE Permutation() {}

  /// For `count` indices into a row of `limit` elements.
  HWY_INLINE void set(const int64_t* indices, int64_t count, int64_t limit) {
    int64_t low = indices[0];
    int64_t high = indices[0];
#pragma omp simd reduction(min : low) reduction(max : high)
    for (int64_t lane = 0; lane < count; ++lane) {
      low = indices[lane] < low ? indices[lane] : low;
      high = indices[lane] > high ? indices[lane] : high;
    }
    least = low;
    most = high;
    // Whole vectors load faster than masked ones, so they start early enough to end within the row, if they can.
    const int64_t span = most - least < lanes<float> ? lanes<float> : 2 * lanes<float>;
    fits = least >= 0 && most < limit && most - least < 2 * lanes<float>;
    first = std::max<int64_t>(std::min(least, limit - span), 0);
    loaded = std::min(span, limit);
    std::int32_t offsets[lanes<float>]{};
    BATON_VECTORISED
    for (int64_t lane = 0; lane < count; ++lane) offsets[lane] = static_cast<std::int32_t>(indices[lane] - first);
    places = hn::LoadU(Tag<std::int32_t>{}, offsets);
  }

  /// Takes the columns from a contiguous row.
  HWY_INLINE Vector<float> apply(const float* row) const {
    const float* const from = row + first;
    if (loaded == lanes<float>) return permuted<1>(from, Full<float>{}, places);
    if (loaded < lanes<float>) return permuted<1>(from, Tail<float>{loaded}, places);
    return permuted<2>(from, Tail<float>{loaded - lanes<float>}, places);
  }
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
