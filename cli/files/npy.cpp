#include "npy.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/hash.hpp"
#include "core/layout.hpp"
#include "core/mistaken_files.hpp"
#include "core/text.hpp"

namespace baton::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint32_t longest_header = 1 << 20;

using TypeCode = std::pair<std::string_view, DType>;
constexpr auto type_codes = std::to_array<TypeCode>({{"f8", DType::f64},
                                                     {"f4", DType::f32},
                                                     {"f2", DType::f16},
                                                     {"i8", DType::i64},
                                                     {"i4", DType::i32},
                                                     {"i2", DType::i16},
                                                     {"i1", DType::i8},
                                                     {"u8", DType::u64},
                                                     {"u4", DType::u32},
                                                     {"u2", DType::u16},
                                                     {"u1", DType::u8},
                                                     {"b1", DType::boolean}});

/// The header is a Python dict. This gives what follows a key's colon.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  if (start == std::string_view::npos) fail("its header has no {}", key);
  return header.substr(start);
}

Dims shape_in(std::string_view tuple) {
  const std::size_t end = tuple.find(')');
  if (!tuple.starts_with('(') || end == std::string_view::npos) fail("its shape is not a tuple");
  Dims shape;
  for (std::size_t at = 1; (at = tuple.find_first_not_of(", L", at)) < end;) {
    int64_t size = -1;
    at = std::from_chars(tuple.data() + at, tuple.data() + end, size).ptr - tuple.data();
    if (size < 0) fail("its shape is {}", escaped(tuple.substr(0, end + 1)));
    shape.push_back(size);
  }
  return shape;
}

struct Header {
  DType dtype;
  Dims shape;
  bool is_fortran_order;
  bool is_big_endian;
  int64_t data_start;
};

/// As an InputFile.
struct FileInMemory {
  std::string_view bytes;

  int64_t size() const { return std::ssize(bytes); }
  std::string read(int64_t offset, int64_t count) const { return std::string{bytes.substr(offset, count)}; }
  void read(int64_t offset, std::span<std::byte> part) const {
    std::ranges::copy(std::as_bytes(std::span{bytes.substr(offset, part.size())}), part.begin());
  }
};

/// Throws unless the rest of the file has exactly the size of the data.
template <class File>
Header header_of(const File& file) {
  const std::string start = file.read(0, 12);
  if (!start.starts_with(magic)) fail("it is {}", what_it_is_instead(file.read(0, 256)).value_or("not a .npy file"));
  if (start.size() < 12) fail("it is cut short in its header");
  const int64_t length_bytes = start[magic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  if (length > longest_header) fail("its header has {} bytes, but the limit is {}", length, longest_header);
  const int64_t data_start = 8 + length_bytes + length;
  if (data_start > file.size()) fail("it is cut short in its header");
  const std::string header = file.read(8 + length_bytes, length);

  const std::string_view quoted = value_of(header, "descr");
  const std::string_view description = quoted.substr(1, quoted.find(quoted.front(), 1) - 1);
  const std::string_view code = description.substr(std::min(description.find_first_not_of("<>|="), description.size()));
  const auto* const type = std::ranges::find(type_codes, code, &TypeCode::first);
  if (type == type_codes.end()) {
    fail<InvalidType>("its dtype is {}, but must be float16, 32 or 64, an integer or bool",
                      quoted.starts_with('[') ? "a record" : in_quotes(description));
  }
  const Dims shape = shape_in(value_of(header, "shape"));
  const int64_t bytes = element_count(shape) * size_of(type->second);
  if (const int64_t stored = file.size() - data_start; stored != bytes) {
    fail("{} {} needs {} bytes, but it has {}{}", type->second, shape, bytes, stored,
         stored < bytes ? ", so it is cut short" : "");
  }
  return {.dtype = type->second,
          .shape = shape,
          .is_fortran_order = value_of(header, "fortran_order").starts_with("True"),
          .is_big_endian = description.starts_with('>'),
          .data_start = data_start};
}

template <class File>
Tensor parse(const File& file) {
  const Header header = header_of(file);
  Dims order = identity_axes(header.shape.size());
  if (header.is_fortran_order) std::ranges::reverse(order);
  const Tensor tensor = Tensor::empty(permuted(header.shape, order), header.dtype);
  std::byte* const data = tensor.buffer().host();
  const int64_t bytes = file.size() - header.data_start;
  const int64_t size = size_of(header.dtype);
  file.read(header.data_start, std::span{data, static_cast<std::size_t>(bytes)});
  for (int64_t at = 0; header.is_big_endian && at < bytes; at += size) std::reverse(data + at, data + at + size);
  return tensor.permute(order).contiguous();
}

/// Row-major, on the host, and of a dtype that NumPy has.
Tensor stored_form(const Tensor& tensor) {
  return (is_numpy_dtype(tensor.dtype()) ? tensor : tensor.to(DType::f32)).contiguous().to(Device::cpu());
}

std::string_view data_of(const Tensor& stored) {
  return {reinterpret_cast<const char*>(stored.buffer().host()) + stored.byte_offset(),
          static_cast<std::size_t>(stored.size() * size_of(stored.dtype()))};
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  const InputFile file{path};
  try {
    return parse(file);
  } catch (const InvalidArgument& error) {
    fail("{}: {}", in_quotes(path.string()), error.what());
  }
}

Tensor parse_npy(const InputFile& file) { return parse(file); }

Tensor parse_npy(std::string_view bytes) { return parse(FileInMemory{bytes}); }

bool is_numpy_dtype(DType dtype) { return std::ranges::count(type_codes, dtype, &TypeCode::second) > 0; }

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Tensor host = stored_form(tensor);
  const auto* const type = std::ranges::find(type_codes, host.dtype(), &TypeCode::second);
  std::string header =
      formatted("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                size_of(host.dtype()) == 1 ? '|' : '<', type->first, joined(host.shape()), host.rank() == 1 ? "," : "");
  constexpr int64_t preamble = 10;
  header.resize(round_up(preamble + std::ssize(header) + 1, 64) - preamble - 1, ' ');
  header += '\n';
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(header.size() & 0xff),
                                               static_cast<char>(header.size() >> 8)};
  write_file(path, std::array<std::string_view, 4>{
                       magic, {version_and_length.data(), version_and_length.size()}, header, data_of(host)});
}

std::string npy_digest(const Tensor& tensor) {
  const Tensor host = stored_form(tensor);
  return digest(formatted("{} {} {}", host.dtype(), joined(host.shape()), digest(data_of(host))));
}

}  // namespace baton::cli
