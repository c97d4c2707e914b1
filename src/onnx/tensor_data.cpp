#include "onnx/tensor_data.hpp"

#include <bit>
#include <charconv>
#include <cstring>

#include "core/mistaken_files.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "onnx/field_numbers.hpp"
#include "onnx/wire.hpp"
#include "runtime/device_state.hpp"
#include "runtime/internal.hpp"

namespace baton::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

constexpr int64_t smallest_left_in_file = 16 << 10;

struct TypeCode {
  std::string_view name;
  std::optional<DType> dtype;
};

constexpr auto type_codes = std::to_array<TypeCode>({{"UNDEFINED"},
                                                     {"FLOAT", DType::f32},
                                                     {"UINT8", DType::u8},
                                                     {"INT8", DType::i8},
                                                     {"UINT16", DType::u16},
                                                     {"INT16", DType::i16},
                                                     {"INT32", DType::i32},
                                                     {"INT64", DType::i64},
                                                     {"STRING"},
                                                     {"BOOL", DType::boolean},
                                                     {"FLOAT16", DType::f16},
                                                     {"DOUBLE", DType::f64},
                                                     {"UINT32", DType::u32},
                                                     {"UINT64", DType::u64},
                                                     {"COMPLEX64"},
                                                     {"COMPLEX128"},
                                                     {"BFLOAT16", DType::bf16},
                                                     {"FLOAT8E4M3FN", DType::f8e4m3},
                                                     {"FLOAT8E4M3FNUZ"},
                                                     {"FLOAT8E5M2", DType::f8e5m2},
                                                     {"FLOAT8E5M2FNUZ"},
                                                     {"UINT4"},
                                                     {"INT4"},
                                                     {"FLOAT4E2M1"},
                                                     {"FLOAT8E8M0"}});

constexpr int64_t uint8_code = 2;
constexpr int64_t uint4_code = 21;
constexpr int64_t int4_code = 22;

struct Stored {
  std::string name;
  std::vector<int64_t> dims;
  int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;
};

void read_entry(std::string_view message, std::map<std::string_view, std::string_view>& entries) {
  const std::string_view key = find_bytes(message, StringStringEntryProto::key).value_or("");
  entries[key] = find_bytes(message, StringStringEntryProto::value).value_or("");
}

Stored parse(std::string_view message) {
  Stored stored;
  for (Fields fields{message}; fields.next();) {
    switch (fields.number()) {
      case TensorProto::dims: fields.append_integers(stored.dims); break;
      case TensorProto::data_type: stored.type = fields.integer(); break;
      case TensorProto::float_data: fields.append_reals<float>(stored.reals); break;
      case TensorProto::int32_data:
      case TensorProto::uint64_data:
      case TensorProto::int64_data: fields.append_integers(stored.integers); break;
      case TensorProto::name: stored.name = fields.bytes(); break;
      case TensorProto::raw_data: stored.raw = fields.bytes(); break;
      case TensorProto::double_data: fields.append_reals<double>(stored.reals); break;
      case TensorProto::external_data: read_entry(fields.bytes(), stored.external); break;
      case TensorProto::data_location: stored.is_external = fields.integer() == TensorProto::external; break;
      default: fields.skip();
    }
  }
  return stored;
}

template <class Fill>
Snapshot filled(const Dims& shape, DType dtype, const Fill& fill) {
  const Layout layout = row_major(shape);
  const Buffer buffer = allocate_unpooled(Device::cpu(), bytes_of(layout, dtype));
  if (buffer.size() > 0) fill(buffer.host());
  // In a file any nonzero byte means true, but kernels expect exactly 1.
  for (int64_t i = 0; dtype == DType::boolean && i < buffer.size(); ++i)
    buffer.host()[i] = std::byte{buffer.host()[i] != std::byte{0}};
  return Snapshot::adopt(Internal::tensor_over(buffer, dtype, layout));
}

int64_t external_number(const Stored& stored, std::string_view key, int64_t otherwise) {
  const auto entry = stored.external.find(key);
  if (entry == stored.external.end()) return otherwise;
  const std::string_view text = entry->second;
  int64_t number = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size() || number < 0) {
    fail("its external {} is {}", key, in_quotes(text));
  }
  return number;
}

Snapshot fetched(const Dims& shape, DType dtype, ReadBytes read_bytes) {
  const Operand operand{row_major(shape), dtype};
  const int64_t bytes = bytes_of(operand, dtype);
  const auto read = [=, read_bytes = std::move(read_bytes)] {
    return filled(shape, dtype, [&](std::byte* data) { read_bytes({data, static_cast<std::size_t>(bytes)}); });
  };
  if (bytes < smallest_left_in_file) return read();
  return {std::make_shared<Constant>(bytes, [read] { return read().constant->bytes(); }), operand};
}

Snapshot stored_at(const PrivateCopy& file, int64_t offset, const Dims& shape, DType dtype) {
  return fetched(shape, dtype, [=](std::span<std::byte> bytes) { file.read(offset, bytes); });
}

Snapshot read_external(const Stored& stored, const Dims& shape, DType dtype, ModelFiles& files) {
  const auto entry = stored.external.find("location");
  if (entry == stored.external.end()) fail("it is external, but names no file");
  const InputFile& file = files.weights(entry->second);
  const int64_t bytes = bytes_of(row_major(shape), dtype);
  const int64_t offset = external_number(stored, "offset", 0);
  if (const int64_t length = external_number(stored, "length", bytes); length != bytes) {
    fail("{} {} needs {} bytes, but its length is {}", dtype, shape, bytes, length);
  }
  if (checked_add(offset, bytes) > file.size()) {
    const std::optional<std::string_view> other = what_it_is_instead(file);
    fail("it ends at byte {} of {}, which has only {}. That file is cut short{}", offset + bytes,
         in_quotes(entry->second), file.size(), other ? formatted(", or is {}", *other) : "");
  }
  files.take(bytes);
  return stored_at(files.save_weights(entry->second, offset, bytes), 0, shape, dtype);
}

Snapshot materialise(const Stored& stored, const ModelImage& image, ModelFiles& files) {
  const DType dtype = dtype_from_code(stored.type);
  const Dims shape{stored.dims};
  const int64_t count = element_count(shape);
  if (stored.is_external) return read_external(stored, shape, dtype, files);
  if (stored.raw) {
    if (std::ssize(*stored.raw) != count * size_of(dtype)) {
      fail("{} {} needs {} bytes, but it has {}", dtype, shape, count * size_of(dtype), stored.raw->size());
    }
    return stored_at(image.copy, stored.raw->data() - image.bytes.data(), shape, dtype);
  }
  const bool is_in_reals = dtype == DType::f32 || dtype == DType::f64;
  if (const std::size_t given = is_in_reals ? stored.reals.size() : stored.integers.size(); given != count) {
    fail("{} needs {} values, but it has {}", shape, count, given);
  }
  if (is_in_reals) return snapshot_of(shape, dtype, stored.reals);
  // f16, bf16 and fp8 values are stored as bit patterns in the integer field.
  return filled(shape, dtype, [&](std::byte* data) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(data + (i * size_of(dtype)), &stored.integers[i], size_of(dtype));
  });
}

/// An INT4 or UINT4 tensor stays packed, and is widened to i8 or u8 each time that it is needed.
Snapshot widen_four_bits(int64_t code, const Dims& shape, const Snapshot& stored) {
  const DType dtype = code == int4_code ? DType::i8 : DType::u8;
  const int64_t count = element_count(shape);
  const auto widen = [=, packed = stored.constant] {
    const Buffer bytes = packed->bytes();
    const auto* const pairs = reinterpret_cast<const std::uint8_t*>(bytes.host());
    const int sign = dtype == DType::i8 ? 8 : 0;
    const auto fill = [&](std::byte* data) {
      for (int64_t i = 0; i < count; ++i)
        data[i] = static_cast<std::byte>(((pairs[i / 2] >> (i % 2 * 4) & 15) ^ sign) - sign);
    };
    return filled(shape, dtype, fill).constant->bytes();
  };
  return {std::make_shared<Constant>(count, widen, true), {row_major(shape), dtype}};
}

bool is_four_bit(int64_t code) { return code == int4_code || code == uint4_code; }

Snapshot read_four_bits(const Stored& stored, const ModelImage& image, ModelFiles& files) {
  const Dims shape{stored.dims};
  Stored packed = stored;
  packed.type = uint8_code;
  packed.dims = {ceil_div(element_count(shape), 2)};
  return widen_four_bits(stored.type, shape, materialise(packed, image, files));
}

}  // namespace

DType dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(type_codes)) fail<Unsupported>("dtype number {}", code);
  if (!type_codes[code].dtype) fail<Unsupported>("dtype {}", type_codes[code].name);
  return *type_codes[code].dtype;
}

NamedTensor read_tensor(std::string_view message, const ModelImage& image, ModelFiles& files) {
  const Stored stored = parse(message);
  try {
    files.take(sizeof(Constant) + sizeof(NamedTensor) + allocation_alignment);
    return {stored.name,
            is_four_bit(stored.type) ? read_four_bits(stored, image, files) : materialise(stored, image, files)};
  } catch (const InvalidArgument& error) {
    fail("tensor {}: {}", in_quotes(stored.name), error.what());
  }
}

Snapshot raw_tensor(int64_t code, const Dims& shape, ReadBytes read) {
  if (!is_four_bit(code)) return fetched(shape, dtype_from_code(code), std::move(read));
  return widen_four_bits(code, shape, fetched({ceil_div(element_count(shape), 2)}, DType::u8, std::move(read)));
}

Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const double> values) {
  return filled(shape, dtype, [&](std::byte* data) {
    for (std::size_t i = 0; i < values.size(); ++i) store_real(dtype, data + (i * size_of(dtype)), values[i]);
  });
}

Snapshot snapshot_of(const Dims& shape, DType dtype, std::span<const int64_t> values) {
  return filled(shape, dtype, [&](std::byte* data) {
    for (std::size_t i = 0; i < values.size(); ++i) store_integer(dtype, data + (i * size_of(dtype)), values[i]);
  });
}

}  // namespace baton::onnx
