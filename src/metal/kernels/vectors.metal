// Four neighbouring elements, which one instruction loads or stores. A packed type needs only the alignment of its
// element, so the same shader serves every offset and row length.

// clang-format off
template <class T> struct VectorOf { using Type = metal::vec<T, 4>; };  // These stay in registers.
template <> struct VectorOf<float> { using Type = metal::packed_float4; };
template <> struct VectorOf<half> { using Type = metal::packed_half4; };
template <> struct VectorOf<ushort> { using Type = metal::packed_ushort4; };
template <> struct VectorOf<int> { using Type = metal::packed_int4; };
// clang-format on

// `ElementFormat` keeps 16-bit sources as they are stored, and holds all others in their compute type.
using Element = ElementFormat::Stored;
using Vector = VectorOf<Element>::Type;

enum : int {
  vector_size = 4,
  tile_padding = 16 / sizeof(Element),  // After each row of a tile in threadgroup memory, against bank conflicts.
};

inline Vector zero_vector() {
  Vector zeros;
  UNROLL for (int i = 0; i < vector_size; ++i) zeros[i] = Element(0);
  return zeros;
}
