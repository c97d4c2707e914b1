// Weight-only quantisation: ONNX Runtime's MatMulNBits and GatherBlockQuantized, and a product with a dequantised
// constant. Each rearranges its weights into the one format of problem/block_quantised.hpp by ordinary steps, which
// constant folding makes into recipes. Equal recipes are one constant, so a tied embedding shares the output head's.
#include "onnx/operators/block_quantisation.hpp"

#include "core/text.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/block_quantised.hpp"
#include "problem/lower/block_quantised.hpp"
#include "problem/lower/elementwise.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

/// Weights [k, n] as files have them: each matrix has a row for each column of the weights.
struct WeightRows {
  lower::BlockFormat format;
  Value words;  ///< i32.
  Value scales;
  Value zero_points;
};

/// `matrix` with zeros after it, up to `shape`.
Value padded_to(const Call& call, const Value& matrix, const SymDims& shape) {
  if (matrix.shape == shape) return matrix;
  const lower::Pad pad{.after = {shape[0] - matrix.shape[0], shape[1] - matrix.shape[1]}};
  return call.apply("pad", pad, {matrix, call.number(0, matrix.dtype)});
}

/// Joins the `unit_bits`-wide numbers in each row of `units`, each plus `offset`, into `words` words.
Value as_words(const Call& call, const Value& units, int unit_bits, int offset, int64_t words) {
  const int per_word = 32 / unit_bits;
  const SymDims shape{units.shape[0], words * per_word};
  const bool is_words_already = unit_bits == 8 && offset == 0 && units.shape == shape && is_row_major(units) &&
                                call.builder().program().is_constant(units.ref) && is_zero(units.ref.offset);
  if (is_words_already) return {{row_major(SymDims{shape[0], words}), DType::i32}, units.ref};

  const Value whole = padded_to(call, units, shape);
  Values parts;
  for (int place = 0; place < per_word; ++place) parts.push_back(call.slice(whole, 1, place, shape[1], per_word));
  return call.formula("pack", parts, DType::i32, [&](Exprs codes) {
    Expr word = codes.back() + offset;
    for (int place = per_word - 2; place >= 0; --place) word = word * (1 << unit_bits) + (codes[place] + offset);
    return word;
  });
}

/// The first `count` numbers of `bits` bits along the last axis of `bytes`, as u8.
Value unpacked(const Call& call, const Value& bytes, int64_t bits, SymInt count) {
  if (bits == 8) return bytes;
  std::vector<SymScalar> weights;
  for (int shift = 0; shift < 8; shift += static_cast<int>(bits)) weights.emplace_back(1 << shift);
  const Value divisors = call.builder().sizes({8 / bits}, DType::i32, std::move(weights));
  const Value codes = call.formula("unpack", {call.unsqueeze(bytes, -1), divisors}, DType::u8, [&](Exprs x) {
    return baton::call(Op::remainder, {x[0] / x[1], constant_like(x[1], 1 << bits)});
  });
  SymDims shape = bytes.shape;
  shape.back() *= 8 / bits;
  return call.slice(call.reshape(codes, shape), -1, 0, count);
}

/// [n, x] as [panels, x, 16].
Value in_panels(const Call& call, const Value& rows) {
  constexpr int64_t columns = BlockQuantised::panel_columns;
  const SymInt panels = ceil_div(rows.shape[0], columns);
  const Value whole =
      call.reshape(padded_to(call, rows, {panels * columns, rows.shape[1]}), {panels, columns, rows.shape[1]});
  return call.apply("pack", lower::Convert{.dtype = rows.dtype, .to_row_major = true},
                    {call.permute(whole, {0, 2, 1})});
}

/// `first`, and then the operands of the ops in lower/block_quantised.hpp.
Values with_weights(const Call& call, const Value& first, const WeightRows& weights) {
  const Value words = in_panels(call, weights.words);
  SymDims bytes = words.shape;
  bytes.push_back(BlockQuantised::word_bytes);
  Values operands{first, {{row_major(bytes), DType::u8}, words.ref}, in_panels(call, weights.scales)};
  if (weights.zero_points.is_present()) operands.push_back(in_panels(call, weights.zero_points));
  return operands;
}

int64_t block_count(const lower::BlockFormat& format) { return ceil_div(format.rows, format.block_size); }
int64_t word_count(const lower::BlockFormat& format) {
  return block_count(format) * format.block_size * format.bits / 32;
}

/// From a row of bytes for each column, in which `format.bits` may be 2. Such codes are widened to 4 bits.
WeightRows from_packed_bytes(const Call& call, lower::BlockFormat format, const Value& bytes, const Value& scales,
                             const Value& zero_points) {
  const int64_t bits = std::exchange(format.bits, std::max<int64_t>(format.bits, 4));
  const SymDims blocks{format.columns, block_count(format)};
  const auto as_rows = [&](const Value& given, std::string_view name, SymInt length) {
    if (element_count(given.shape) != blocks[0] * length)
      fail("{} is {}, but needs {} elements for each of {} columns", name, given.shape, length, blocks[0]);
    return call.reshape(given, {blocks[0], length});
  };
  WeightRows weights{format};
  weights.words = bits == 2 ? as_words(call, unpacked(call, bytes, bits, 4 * bytes.shape[1]), 4, 0, word_count(format))
                            : as_words(call, bytes, 8, 0, word_count(format));
  weights.scales = as_rows(scales, "scales", blocks[1]);
  if (!zero_points.is_present()) return weights;
  if (zero_points.dtype != DType::u8 && zero_points.dtype != scales.dtype)
    fail<InvalidType>("zero_points is {}, but must be u8 or {}", zero_points.dtype, scales.dtype);
  weights.zero_points =
      zero_points.dtype == DType::u8
          ? unpacked(call, as_rows(zero_points, "zero_points", ceil_div(blocks[1] * bits, 8)), bits, blocks[1])
          : as_rows(zero_points, "zero_points", blocks[1]);
  return weights;
}

/// From a matrix [k, n] with a code in each element. Signed codes are made unsigned.
std::optional<WeightRows> from_codes(const Call& call, Dequantised matrix) {
  /// Scales that serve a whole column are repeated for blocks of this size, which pad little and fit the caches.
  constexpr int64_t usual_block_size = 128;
  const Value codes = matrix.codes.values;
  if (codes.rank() != 2 || !is_fixed(codes) || element_count(codes.shape) == 0) return std::nullopt;
  if ((codes.dtype != DType::i8 && codes.dtype != DType::u8) || size_of(matrix.scale.dtype) > 4) return std::nullopt;
  const bool has_blocks = matrix.block_size > 0 && matrix.block_size < codes.shape[0];
  if (matrix.block_size > 0 ? matrix.block_axis != 0 : !matrix.varies_only_along(1)) return std::nullopt;
  if (has_blocks && matrix.block_size % BlockQuantised::block_multiple != 0) return std::nullopt;

  const int bits = has_four_bits(call, codes) ? 4 : 8;
  const int offset = codes.dtype == DType::i8 ? 1 << (bits - 1) : 0;
  const lower::BlockFormat format{bits, has_blocks ? matrix.block_size : usual_block_size, offset,
                                  codes.shape[0].pinned(), codes.shape[1].pinned()};
  const auto for_each_block = [&](const Value& parameter) {
    const Value rows = has_blocks ? parameter : call.slice(parameter, 0, 0, 1);
    return call.broadcast(call.permute(rows, {1, 0}), {format.columns, block_count(format)});
  };
  WeightRows weights{format, as_words(call, call.permute(codes, {1, 0}), bits, offset, word_count(format)),
                     for_each_block(matrix.scale)};
  if (const Value& zero = matrix.codes.zero_point; zero.is_present() && uniform_number(call, zero) != 0)
    weights.zero_points =
        call.formula("pack", {for_each_block(zero)}, DType::u8, [&](Exprs x) { return x[0] + offset; });
  return weights;
}

Value multiply_by(const Call& call, const Value& a, const WeightRows& weights, bool may_quantise_a) {
  if (a.rank() == 0) fail("A needs an axis");
  SymDims shape = a.shape;
  const Value rows = call.reshape(a, {element_count(shape.slice(0, a.rank() - 1)), shape.back()});
  shape.back() = weights.format.columns;
  const lower::BlockQuantisedProduct product{weights.format, may_quantise_a};
  return call.reshape(call.apply("matmul", product, with_weights(call, rows, weights)), shape);
}

/// The bits and the block size of either of ONNX Runtime's operators.
lower::BlockFormat format_of(const Call& call, std::optional<int64_t> default_block_size) {
  const int64_t bits = call.integer("bits", 4);
  const int64_t block_size = call.integer("block_size", default_block_size);
  if (block_size < 16 || block_size > limits::window || !std::has_single_bit<std::uint64_t>(block_size))
    fail("block_size is {}, but must be a power of two from 16 to {}", block_size, limits::window);
  return {bits, block_size, 1 << (bits - 1)};
}

void require_scales(const Value& scales) {
  if (compute_type(scales.dtype) != DType::f32 || size_of(scales.dtype) == 1)
    fail<InvalidType>("scales is {}, but must be f32, f16 or bf16", scales.dtype);
}

Values matmul_n_bits(const Call& call) {
  constexpr int64_t int8_accuracy = 4;
  if (call.has_input(4)) fail<Unsupported>("g_idx, which reorders the rows of the weights");
  lower::BlockFormat format = format_of(call, std::nullopt);
  format.rows = call.integer("K");
  format.columns = call.integer("N");
  if (std::min(format.rows, format.columns) < 1 || std::max(format.rows, format.columns) > limits::window)
    fail("K is {} and N is {}, but each must be from 1 to {}", format.rows, format.columns, limits::window);
  const Value& packed = call.input(1);
  const SymDims shape{format.columns, block_count(format) * format.block_size * format.bits / 8};
  if (packed.dtype != DType::u8) fail<InvalidType>("B is {}, but must be u8", packed.dtype);
  if (element_count(packed.shape) != element_count(shape))
    fail("B is {}, but needs {} bytes for each of {} columns", packed.shape, shape[1], shape[0]);
  require_scales(call.input(2));

  const WeightRows weights =
      from_packed_bytes(call, format, call.reshape(packed, shape), call.input(2), call.optional_input(3));
  const Value product = multiply_by(call, call.input(0), weights, call.integer("accuracy_level", 0) == int8_accuracy);
  return {call.has_input(5) ? call.map("add", {product, call.broadcast(call.input(5), product.shape)}) : product};
}

Values gather_block_quantized(const Call& call) {
  const Value& data = call.input(0);
  const Value& scales = call.input(2);
  const Value zero_points = call.optional_input(3);
  lower::BlockFormat format = format_of(call, 128);
  const int gather_axis = checked_axis("gather", call.integer("gather_axis", 0), data.shape);
  const int block_axis = checked_axis("gather", call.integer("quantize_axis", 1), data.shape);
  if (data.dtype != DType::u8 && data.dtype != DType::i8) fail<Unsupported>("data of {}", data.dtype);
  require_scales(scales);
  const bool is_packed = data.dtype == DType::u8 && !has_four_bits(call, data);
  const bool is_embedding = data.rank() == 2 && gather_axis == 0 && block_axis == 1 && element_count(data.shape) > 0;
  const auto gather = [&](const WeightRows& weights) {
    return call.apply("gather", lower::BlockQuantisedGather{weights.format},
                      with_weights(call, call.input(1), weights));
  };
  if (is_packed && is_embedding) {
    format.rows = data.shape[1].pinned() * 8 / format.bits;
    format.columns = data.shape[0].pinned();
    return {gather(from_packed_bytes(call, format, data, scales, zero_points))};
  }

  Dequantised table{{data, zero_points}, scales, format.block_size, block_axis};
  if (is_packed) {
    table.codes.values = unpacked(call, data, format.bits, data.shape.back() * 8 / format.bits);
    table.codes.zero_point =
        zero_points.is_present()
            ? unpacked(call, zero_points, format.bits, scales.shape.back())
            : call.broadcast(call.number(static_cast<double>(format.zero_point), DType::u8), scales.shape);
  }
  const Value real = dequantize(call, table, scales.dtype);
  const std::optional<Dequantised> matrix =
      is_embedding ? dequantised_from(call, call.permute(real, {1, 0})) : std::nullopt;
  const std::optional<WeightRows> weights = matrix ? from_codes(call, *matrix) : std::nullopt;
  return {weights ? gather(*weights) : call.gather(real, call.input(1), gather_axis)};
}

constexpr auto block_quantisation_table = std::to_array<Operator>({
    {"com.microsoft.GatherBlockQuantized", "bits=2|4|8 block_size gather_axis quantize_axis", gather_block_quantized},
    {"com.microsoft.MatMulNBits", "K N accuracy_level bits=2|4|8 block_size weight_prepacked=0", matmul_n_bits},
});

}  // namespace

std::optional<Value> weight_only_product(const Call& call, const Value& a, const Dequantised& b) {
  const auto is_constant = [&](const Value& value) { return !value.is_present() || call.builder().is_known(value); };
  if (!std::ranges::all_of(std::array{b.codes.values, b.codes.zero_point, b.scale}, is_constant) || is_constant(a))
    return std::nullopt;
  if (compute_type(a.dtype) != DType::f32 || size_of(a.dtype) == 1 || size_of(b.scale.dtype) == 1) return std::nullopt;
  const std::optional<WeightRows> weights = from_codes(call, b);
  return weights ? std::optional{multiply_by(call, a, *weights, false)} : std::nullopt;
}

std::span<const Operator> block_quantisation_operators() { return block_quantisation_table; }

}  // namespace baton::onnx
