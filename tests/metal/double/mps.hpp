// The elements of MPS's matrices and tensors.
#pragma once

#include "metal/double/resources.hpp"

namespace baton::metal::imitation {

using Values = std::vector<float>;

inline Uint size_of(MpsType type) {
  require(type == api::mps_f16 || type == api::mps_f32, "MPS is given a type other than f32 and f16");
  return type == api::mps_f16 ? 2 : 4;
}

inline void require_within_4_gib(Uint bytes) { require(bytes <= Uint{1} << 32, "an MPS array has over 2^32 bytes"); }

inline float load(MpsType type, const std::byte* data, Uint index) {
  return type == api::mps_f16 ? static_cast<float>(reinterpret_cast<const _Float16*>(data)[index])
                              : reinterpret_cast<const float*>(data)[index];
}

inline void store(MpsType type, std::byte* data, Uint index, float value) {
  if (world().faults.mps_is_wrong) value += 0.25F;
  if (type == api::mps_f16) {
    reinterpret_cast<_Float16*>(data)[index] = static_cast<_Float16>(value);
  } else {
    reinterpret_cast<float*>(data)[index] = value;
  }
}

}  // namespace baton::metal::imitation
