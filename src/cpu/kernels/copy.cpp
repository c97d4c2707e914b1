// Strided copies between memory and held values. They load and store the evaluator's tiles, and pack GEMM operands.
#include "cpu/kernels/formats.hpp"
#include "cpu/kernels/transpose_block.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <class T>
HWY_NOINLINE void copy_one_by_one(const Strided& from, const Strided& to, Extent extent) {
  // Loops of two or three turns would be mostly overhead.
  if (extent.columns < 4 && extent.rows > extent.columns) {
    return copy_one_by_one<T>({from.data, from.column_stride, from.row_stride},
                              {to.data, to.column_stride, to.row_stride}, {extent.columns, extent.rows});
  }
  const int64_t from_step = from.column_stride;
  const int64_t to_step = to.column_stride;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* source = as<T>(from.data) + row * from.row_stride;
    T* target = as<T>(to.data) + row * to.row_stride;
#pragma GCC unroll 4
    for (int64_t column = 0; column < extent.columns; ++column) target[column * to_step] = source[column * from_step];
  }
}

/// A few planes become pixels, as an image's do on its way into a model, or as in a pixel shuffle.
template <int planes, class T>
void interleave_planes(const Rows from, T* to, int64_t count) {
  const Full<T> whole;
  for (int64_t next = 0; next < count; next += lanes<T>) {
    const int64_t at = std::min(next, count - lanes<T>);
    const Vector<T> first = whole.load(element<T>(from, 0, at));
    const Vector<T> second = whole.load(element<T>(from, 1, at));
    if constexpr (planes == 2) {
      hn::StoreInterleaved2(first, second, Tag<T>{}, to + 2 * at);
    } else if constexpr (planes == 3) {
      hn::StoreInterleaved3(first, second, whole.load(element<T>(from, 2, at)), Tag<T>{}, to + 3 * at);
    } else {
      hn::StoreInterleaved4(first, second, whole.load(element<T>(from, 2, at)), whole.load(element<T>(from, 3, at)),
                            Tag<T>{}, to + 4 * at);
    }
  }
}

/// The reverse.
template <int planes, class T>
void deinterleave_planes(const T* from, const Rows to, int64_t count) {
  for (int64_t next = 0; next < count; next += lanes<T>) {
    const int64_t at = std::min(next, count - lanes<T>);
    Vector<T> values[planes];
    if constexpr (planes == 2) {
      hn::LoadInterleaved2(Tag<T>{}, from + 2 * at, values[0], values[1]);
    } else if constexpr (planes == 3) {
      hn::LoadInterleaved3(Tag<T>{}, from + 3 * at, values[0], values[1], values[2]);
    } else {
      hn::LoadInterleaved4(Tag<T>{}, from + 4 * at, values[0], values[1], values[2], values[3]);
    }
    BATON_UNROLLED
    for (int plane = 0; plane < planes; ++plane) Full<T>{}.store(values[plane], element<T>(to, plane, at));
  }
}

/// `extent` is that of `from`. Where it is not a multiple of the block, the last block overlaps the one before. With
/// AVX-512 a block is a whole cache line each way.
template <class T, int block_bytes = HWY_MAX_BYTES>
void transpose(const Rows from, const Rows to, Extent extent) {
  constexpr int strips = block_bytes == cache_line ? 4 : 1;
  constexpr int64_t height = block_bytes / sizeof(T);
  constexpr int64_t width = strips * 16 / sizeof(T);
  if (extent.rows < height || extent.columns < width) {
    if constexpr (block_bytes > 16) return transpose<T, block_bytes / 2>(from, to, extent);
    return copy_one_by_one<T>({from.data, from.pitch, 1}, {to.data, 1, to.pitch}, extent);
  }
  if constexpr (block_bytes == cache_line) {
    // An edge of up to half a block takes smaller ones.
    constexpr int64_t least = 16 / sizeof(T);
    const auto edge_of = [](int64_t size) { return size % height <= height / 2 ? round_up(size % height, least) : 0; };
    const auto at = [](const Rows& matrix, int64_t row, int64_t column) {
      return Rows{matrix.data + (row * matrix.pitch + column) * int64_t{sizeof(T)}, matrix.pitch};
    };
    if (const int64_t edge = edge_of(extent.rows); edge > 0) {
      transpose<T, block_bytes / 2>(at(from, extent.rows - edge, 0), at(to, 0, extent.rows - edge),
                                    {edge, extent.columns});
      extent.rows -= extent.rows % height;
    }
    if (const int64_t edge = edge_of(extent.columns); edge > 0) {
      transpose<T, block_bytes / 2>(at(from, 0, extent.columns - edge), at(to, extent.columns - edge, 0),
                                    {extent.rows, edge});
      extent.columns -= extent.columns % width;
    }
  }
  // The inner loop streams along the side with the larger pitch, whose lines are the less likely to be in the cache.
  const bool goes_down = std::abs(to.pitch) > std::abs(from.pitch);
  const Extent step = goes_down ? Extent{width, height} : Extent{height, width};
  const Extent end = goes_down ? Extent{extent.columns, extent.rows} : extent;
  for (int64_t outer = 0; outer < end.rows; outer += step.rows) {
    for (int64_t inner = 0; inner < end.columns; inner += step.columns) {
      const int64_t row = std::min(goes_down ? inner : outer, extent.rows - height);
      const int64_t column = std::min(goes_down ? outer : inner, extent.columns - width);
      transpose_strips<strips>(hn::CappedTag<T, height>{}, element<T>(from, row, column), from.pitch,
                               element<T>(to, column, row), [pitch = to.pitch](int line) { return line * pitch; });
    }
  }
}

template <class T>
void copy_rows(const Rows from, const Rows to, Extent extent) {
  if (extent.columns == 0) return;
  const RunCopier<T> copier{extent.columns};
  for (int64_t row = 0; row < extent.rows; ++row) copier.copy(element<T>(from, row, 0), element<T>(to, row, 0));
}

/// Repeats each row's one element.
template <class T>
void fill_rows(const Rows from, const Rows to, Extent extent) {
  const Tail<T> tail{extent.columns % lanes<T>};
  const int64_t whole_columns = extent.columns - tail.count;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const Vector<T> value = splat(*element<T>(from, row, 0));
    T* const target = element<T>(to, row, 0);
    for (int64_t column = 0; column < whole_columns; column += lanes<T>) Full<T>{}.store(value, target + column);
    if (tail.count != 0) tail.store(value, target + whole_columns);
  }
}

/// Where the rows that a block writes fall on the same sets of L1, it is twice as fast to transpose into a buffer, and
/// to write one row at a time.
template <class T>
HWY_NOINLINE void transpose_through_buffer(const Rows from, const Rows to, Extent extent) {
  constexpr int64_t width = cache_line / sizeof(T);
  constexpr int64_t height = 9 * width;
  alignas(cache_line) T lines[width][height];
  const Rows buffer{reinterpret_cast<std::byte*>(lines), height};
  for (int64_t column = 0; column < extent.columns; column += width) {
    for (int64_t row = 0; row < extent.rows; row += height) {
      const Extent part{std::min(height, extent.rows - row), std::min(width, extent.columns - column)};
      transpose<T>({reinterpret_cast<std::byte*>(element<T>(from, row, column)), from.pitch}, buffer, part);
      copy_rows<T>(buffer, {reinterpret_cast<std::byte*>(element<T>(to, column, row)), to.pitch},
                   {part.columns, part.rows});
    }
  }
}

template <class T>
void transpose_any(const Rows from, const Rows to, Extent extent) {
  if (extent.rows == 3 && to.pitch == 3 && extent.columns >= lanes<T>)
    return interleave_planes<3>(from, as<T>(to.data), extent.columns);
  if (extent.rows == 4 && to.pitch == 4 && extent.columns >= lanes<T>)
    return interleave_planes<4>(from, as<T>(to.data), extent.columns);
  if (extent.rows == 2 && to.pitch == 2 && extent.columns >= lanes<T>)
    return interleave_planes<2>(from, as<T>(to.data), extent.columns);
  if (extent.columns == 3 && from.pitch == 3 && extent.rows >= lanes<T>)
    return deinterleave_planes<3>(as<T>(from.data), to, extent.rows);
  if (extent.columns == 4 && from.pitch == 4 && extent.rows >= lanes<T>)
    return deinterleave_planes<4>(as<T>(from.data), to, extent.rows);
  if (extent.columns == 2 && from.pitch == 2 && extent.rows >= lanes<T>)
    return deinterleave_planes<2>(as<T>(from.data), to, extent.rows);
  if (std::is_same_v<T, float> && extent.columns < 4 && extent.rows >= 8)
    return copy_planes({as<float>(from.data), 0, 1, from.pitch}, {as<float>(to.data), 0, to.pitch}, 1,
                       {extent.columns, extent.rows});
  const bool has_aliasing = to.pitch * sizeof(T) % aliasing_pitch_bytes == 0 && extent.columns >= 8;
  has_aliasing ? transpose_through_buffer<T>(from, to, extent) : transpose<T>(from, to, extent);
}

HWY_INLINE bool is_gapless(const Strided& matrix, Extent extent) {
  return matrix.column_stride == 1 && matrix.row_stride == extent.columns;
}

/// T only says how wide an element is: moving a float never changes its bits.
template <class T>
void copy(const Strided& from, const Strided& to, Extent extent) {
  if (is_gapless(from, extent) && is_gapless(to, extent)) extent = {1, extent.count()};
  const Rows from_rows{from.data, from.row_stride};
  const Rows to_rows{to.data, to.row_stride};
  if (to.column_stride == 1 && from.column_stride == 1) return copy_rows<T>(from_rows, to_rows, extent);
  if (to.column_stride == 1 && from.column_stride == 0) return fill_rows<T>(from_rows, to_rows, extent);
  if (to.row_stride == 1 && from.column_stride == 1)
    return transpose_any<T>(from_rows, {to.data, to.column_stride}, extent);
  if (to.column_stride == 1 && from.row_stride == 1) {
    return transpose_any<T>({from.data, from.column_stride}, to_rows, {extent.columns, extent.rows});
  }
  // Where a column's elements share cache lines and a row's don't, going along rows would fetch each line many times.
  constexpr int64_t line = cache_line / sizeof(T);
  if (std::abs(from.row_stride) < line / 2 && from.row_stride != 0 && std::abs(from.column_stride) >= line &&
      extent.rows >= 4) {
    return copy_one_by_one<T>({from.data, from.column_stride, from.row_stride},
                              {to.data, to.column_stride, to.row_stride}, {extent.columns, extent.rows});
  }
  if (std::is_same_v<T, float> && to.column_stride == 1 && extent.columns >= 8) {
    return copy_planes({as<float>(from.data), 0, from.row_stride, from.column_stride},
                       {as<float>(to.data), 0, to.row_stride}, 1, extent);
  }
  copy_one_by_one<T>(from, to, extent);
}

/// For the dtypes that are held as they are stored.
template <class T>
struct Verbatim {
  static void read(const Strided& memory, const Rows& held, Extent extent) {
    copy<T>(memory, {held.data, held.pitch, 1}, extent);
  }

  static void write(const Strided& memory, const Rows& held, Extent extent) {
    copy<T>({held.data, held.pitch, 1}, memory, extent);
  }
};

template <class Format>
struct Converted {
  using Stored = typename Format::Stored;
  using Held = typename Format::Held;

  /// Whole contiguous chunks convert in place, and anything else through a buffer.
  static HWY_NOINLINE void read_row(const Stored* from, int64_t stride, Held* to, int64_t count) {
    int64_t done = 0;
    for (; stride == 1 && done + chunk <= count; done += chunk) Format::widen(from + done, to + done);
    for (; done < count; done += chunk) {
      const int64_t part = std::min(chunk, count - done);
      Stored stored[chunk]{};
      Held held[chunk];
      for (int64_t lane = 0; lane < part; ++lane) stored[lane] = from[(done + lane) * stride];
      Format::widen(stored, held);
      std::copy_n(held, part, to + done);
    }
  }

  static HWY_NOINLINE void write_row(const Held* from, Stored* to, int64_t stride, int64_t count) {
    int64_t done = 0;
    for (; stride == 1 && done + chunk <= count; done += chunk) Format::narrow(from + done, to + done);
    for (; done < count; done += chunk) {
      const int64_t part = std::min(chunk, count - done);
      Held held[chunk]{};
      Stored stored[chunk];
      std::copy_n(from + done, part, held);
      Format::narrow(held, stored);
      for (int64_t lane = 0; lane < part; ++lane) to[(done + lane) * stride] = stored[lane];
    }
  }

  /// Widens along the columns, where memory is contiguous, and transposes the result.
  static void read_transposed(const Strided& memory, const Rows& held, Extent extent) {
    constexpr int64_t side = 64;
    alignas(cache_line) Held square[side][side];
    for (int64_t column = 0; column < extent.columns; column += side) {
      for (int64_t row = 0; row < extent.rows; row += side) {
        const Extent part{std::min(side, extent.columns - column), std::min(side, extent.rows - row)};
        for (int64_t line = 0; line < part.rows; ++line) {
          read_row(as<Stored>(memory.data) + (column + line) * memory.column_stride + row, 1, square[line],
                   part.columns);
        }
        transpose<hwy::FloatFromSize<sizeof(Held)>>(
            {reinterpret_cast<std::byte*>(square), side},
            {reinterpret_cast<std::byte*>(element<Held>(held, row, column)), held.pitch}, part);
      }
    }
  }

  static void read(const Strided& memory, const Rows& held, Extent extent) {
    if (memory.row_stride == 1 && memory.column_stride != 1 && extent.rows >= chunk) {
      return read_transposed(memory, held, extent);
    }
    if (is_gapless(memory, extent) && held.pitch == extent.columns) extent = {1, extent.count()};
    for (int64_t row = 0; row < extent.rows; ++row) {
      read_row(as<Stored>(memory.data) + row * memory.row_stride, memory.column_stride, element<Held>(held, row, 0),
               extent.columns);
    }
  }

  static void write(const Strided& memory, const Rows& held, Extent extent) {
    if (is_gapless(memory, extent) && held.pitch == extent.columns) extent = {1, extent.count()};
    for (int64_t row = 0; row < extent.rows; ++row) {
      write_row(element<Held>(held, row, 0), as<Stored>(memory.data) + row * memory.row_stride, memory.column_stride,
                extent.columns);
    }
  }

  static void round_trip(const ElementwiseArgs& call) {
    const TileValue value = call.arguments[0];
    for (int64_t done = 0; done < call.count; done += chunk) {
      Stored stored[chunk];
      Format::narrow(as<Held>(value.data) + (done & value.mask), stored);
      Format::widen(stored, as<Held>(call.out) + done);
    }
  }
};

struct Codec {
  CopyKernel read;
  CopyKernel write;
  ElementwiseKernel round_trip;
};

template <class T>
constexpr Codec verbatim{Verbatim<T>::read, Verbatim<T>::write, nullptr};

template <class Format>
constexpr Codec converted{Converted<Format>::read, Converted<Format>::write, each_row<Converted<Format>::round_trip>};

// In the order of DType.
constexpr std::array<Codec, all_dtypes.size()> codecs{
    verbatim<double>,
    verbatim<float>,
    converted<Half>,
    converted<Chunked<Bf16Format>>,
    converted<Chunked<Minifloat<std::uint8_t, 3, false>>>,
    converted<Chunked<Minifloat<std::uint8_t, 2, true>>>,
    verbatim<double>,
    verbatim<float>,
    converted<Chunked<SmallInteger<std::int8_t>>>,
    converted<Chunked<SmallInteger<std::uint8_t>>>,
    converted<Chunked<BoolFormat>>,
    converted<Chunked<SmallInteger<std::int16_t>>>,
    converted<Chunked<SmallInteger<std::uint16_t>>>,
    converted<Chunked<SmallInteger<std::uint32_t, int64_t>>>,
    verbatim<double>,
};

}  // namespace

// A block's loads and stores jump about within a plane, which hides the stream of planes from the hardware prefetcher.
void transpose_planes(const Planes& from, const Planes& to, int64_t planes, Extent extent) {
  constexpr int64_t most_prefetched_bytes = 8 << 10;
  const int64_t bytes = extent.count() * int64_t{sizeof(float)};
  const int64_t ahead = bytes < 8 * cache_line ? 4 : 1;
  const auto prefetch = [&](const float* plane, int64_t plane_stride, bool is_dense) {
    const std::uintptr_t later = address_of(plane) + ahead * plane_stride * sizeof(float);
    for (int64_t byte = 0; is_dense && bytes <= most_prefetched_bytes && byte < bytes; byte += cache_line)
      prefetch_near(later + byte);
  };
  for (int64_t plane = 0; plane < planes; ++plane) {
    float* const source = from.data + plane * from.plane_stride;
    float* const target = to.data + plane * to.plane_stride;
    prefetch(source, from.plane_stride, from.row_stride == extent.columns);
    prefetch(target, to.plane_stride, to.row_stride == extent.rows);
    transpose_any<float>({reinterpret_cast<std::byte*>(source), from.row_stride},
                         {reinterpret_cast<std::byte*>(target), to.row_stride}, extent);
  }
}

CopyKernel reader(DType dtype) { return codecs[static_cast<int>(dtype)].read; }
CopyKernel writer(DType dtype) { return codecs[static_cast<int>(dtype)].write; }
ElementwiseKernel narrowing(DType to) {
  return to == DType::boolean ? nullptr : codecs[static_cast<int>(to)].round_trip;
}

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
