// Where the indices of a vector of columns lie within two vectors of a row, as they do when an image is enlarged,
// halved or mirrored, one permutation replaces a load for each lane.
#pragma once

#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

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
    for (int64_t lane = 1; lane < count; ++lane) {
      low = std::min(low, indices[lane]);
      high = std::max(high, indices[lane]);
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
    const auto last_lane = splat<std::int32_t>(lanes<float> - 1);
    const auto within_vector = hn::IndicesFromVec(Tag<float>{}, hn::And(places, last_lane));
    if (loaded == lanes<float>) return hn::TableLookupLanes(Full<float>{}.load(from), within_vector);
    if (loaded < lanes<float>) return hn::TableLookupLanes(Tail<float>{loaded}.load(from), within_vector);
    const Vector<float> low = Full<float>{}.load(from);
    const Vector<float> high = Tail<float>{loaded - lanes<float>}.load(from + lanes<float>);
    return hn::IfThenElse(hn::RebindMask(Tag<float>{}, hn::Gt(places, last_lane)),
                          hn::TableLookupLanes(high, within_vector), hn::TableLookupLanes(low, within_vector));
  }
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
