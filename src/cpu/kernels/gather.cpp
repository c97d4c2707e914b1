// Gathers the same columns from each of some rows, as Resize and a reflecting Pad do along a contiguous axis.
#include "cpu/kernels/permutation.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

/// For a strided input: each element from the first to the furthest is broadcast to the lanes that want it. Returns
/// false, having done nothing, unless those are much fewer than the lanes.
HWY_INLINE bool broadcast_columns(const GatherBlock& block, int64_t left, Tail<float> edge,
                                  const Permutation& columns) {
  const int64_t first = columns.least;
  const int count = static_cast<int>(columns.most - first) + 1;
  const auto wanted = hn::Sub(columns.places, splat(static_cast<std::int32_t>(first - columns.first)));
  if (4 * count > 3 * edge.count) return false;
  const int64_t stride = block.stride;
  const int64_t pitch = block.out.pitch;
  float* to = element<float>(block.out, 0, left);
  for (const std::byte* const row : std::span{block.rows, block.rows + block.extent.rows}) {
    Vector<float> values = splat(0.0F);
    for (int place = 0; place < count && row != nullptr; ++place) {
      const auto wants = hn::RebindMask(Tag<float>{}, hn::Eq(wanted, splat<std::int32_t>(place)));
      values = hn::IfThenElse(wants, splat(as<float>(row)[(first + place) * stride]), values);
    }
    edge.store(values, to);
    to += pitch;
  }
  return true;
}

/// Returns false, having done nothing, unless two vectors of each row hold all that these columns take.
HWY_INLINE bool permute_columns(const GatherBlock& block, int64_t left, Tail<float> edge) {
  Permutation permutation;
  permutation.set(block.indices + left, edge.count, block.limit);
  if (!permutation.fits) return false;
  if (block.stride != 1) return broadcast_columns(block, left, edge, permutation);
  const int64_t pitch = block.out.pitch;
  float* to = element<float>(block.out, 0, left);
  for (const std::byte* const row : std::span{block.rows, block.rows + block.extent.rows}) {
    edge.store(row != nullptr ? permutation.apply(as<float>(row)) : splat(0.0F), to);
    to += pitch;
  }
  return true;
}

HWY_INLINE void gather_one_by_one(const GatherBlock& block, int64_t left, int64_t right) {
  const int64_t* const indices = block.indices;
  const auto limit = static_cast<std::uint64_t>(block.limit);
  const int64_t stride = block.stride;
  for (int64_t row = 0; row < block.extent.rows; ++row) {
    const auto* const from = as<std::uint32_t>(block.rows[row]);
    auto* const to = element<std::uint32_t>(block.out, row, 0);
    for (int64_t column = left; column < right; ++column) {
      const int64_t index = indices[column];
      to[column] = from != nullptr && static_cast<std::uint64_t>(index) < limit ? from[index * stride] : 0;
    }
  }
}

template <bool has_list>
bool add_to_offsets(Offsets from, std::span<const int64_t> indices, int64_t limit, int64_t stride, int64_t* to) {
  const int64_t* const index = indices.data();
  const int64_t count = std::ssize(indices);
  int64_t all_bits = 0;
#pragma omp simd reduction(| : all_bits)
  for (int64_t place = 0; place < count; ++place) {
    const int64_t offset = (has_list ? from.each[place] : from.common) + index[place] * stride;
    to[place] = static_cast<std::uint64_t>(index[place]) < static_cast<std::uint64_t>(limit) ? offset : offset_outside;
    all_bits |= to[place];
  }
  return all_bits >= 0;
}

}  // namespace

void gather(const GatherBlock& block) {
  for (int64_t left = 0; left < block.extent.columns; left += lanes<float>) {
    const int64_t count = std::min<int64_t>(lanes<float>, block.extent.columns - left);
    if (!permute_columns(block, left, {count})) gather_one_by_one(block, left, left + count);
  }
}

void iota(int64_t first, std::span<int64_t> to) {
  int64_t* const out = to.data();
  const int64_t count = std::ssize(to);
  BATON_VECTORISED
  for (int64_t place = 0; place < count; ++place) out[place] = first + place;
}

bool add_offsets(Offsets from, std::span<const int64_t> indices, int64_t limit, int64_t stride, int64_t* to) {
  return (from.each != nullptr ? add_to_offsets<true> : add_to_offsets<false>)(from, indices, limit, stride, to);
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
