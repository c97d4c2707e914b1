// Where the indices of a vector of columns lie within two vectors of a row, as they do when an image is enlarged, halved
// or mirrored, one permutation replaces a load for each lane.
#pragma once

#include "cpu/kernels/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {

struct Permutation {
  bool fits;         ///< All indices are in range, and close enough. Otherwise the rest is not set.
  int64_t first;     ///< The least index.
  int64_t furthest;  ///< The greatest, counted from `first`.
  Vector<std::int32_t> places;

  /// For `count` indices into a row of `limit` elements.
  HWY_INLINE void set(const int64_t* indices, int64_t count, int64_t limit) {
    int64_t least = indices[0];
    int64_t most = indices[0];
#pragma omp simd reduction(min : least) reduction(max : most)
    for (int64_t lane = 0; lane < count; ++lane) {
      least = indices[lane] < least ? indices[lane] : least;
      most = indices[lane] > most ? indices[lane] : most;
    }
    std::int32_t offsets[lanes<float>]{};
    BATON_VECTORISED
    for (int64_t lane = 0; lane < count; ++lane) offsets[lane] = static_cast<std::int32_t>(indices[lane] - least);
    first = least;
    furthest = most - least;
    fits = least >= 0 && most < limit && furthest < 2 * lanes<float>;
    places = hn::LoadU(Tag<std::int32_t>{}, offsets);
  }

  /// Takes the columns from a contiguous row, and reads nothing past the furthest.
  HWY_INLINE Vector<float> apply(const float* row) const {
    const float* const from = row + first;
    const auto last_lane = splat<std::int32_t>(lanes<float> - 1);
    const auto within_vector = hn::IndicesFromVec(Tag<float>{}, hn::And(places, last_lane));
    if (furthest < lanes<float>) return hn::TableLookupLanes(Tail<float>{furthest + 1}.load(from), within_vector);
    const Vector<float> low = Full<float>{}.load(from);
    const Vector<float> high = Tail<float>{furthest + 1 - lanes<float>}.load(from + lanes<float>);
    return hn::IfThenElse(hn::RebindMask(Tag<float>{}, hn::Gt(places, last_lane)),
                          hn::TableLookupLanes(high, within_vector), hn::TableLookupLanes(low, within_vector));
  }
};

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
