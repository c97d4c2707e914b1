// The offsets in the records are those of PKWARE's APPNOTE.TXT, section 4.3. Sizes come from the central directory
// alone, since a writer to a pipe leaves them out of the entries' own headers.
#include "zip.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "backend/shared_library.hpp"
#include "core/lazy.hpp"
#include "core/text.hpp"

namespace baton::cli {
namespace {

constexpr std::string_view entry_signature = "PK\x03\x04";
constexpr std::string_view directory_signature = "PK\x01\x02";
constexpr std::string_view end_signature = "PK\x05\x06";
constexpr std::string_view zip64_locator_signature = "PK\x06\x07";
constexpr int64_t entry_header_bytes = 30;
constexpr int64_t directory_record_bytes = 46;
constexpr int64_t end_record_bytes = 22;
constexpr int64_t zip64_locator_bytes = 20;
constexpr int64_t zip64_end_record_bytes = 56;
constexpr int64_t longest_comment = 0xFFFF;
constexpr int64_t zip64_extra_field = 1;
constexpr int64_t is_in_zip64_field = 0xFFFFFFFF;
constexpr int64_t encrypted_flag = 1;
constexpr int64_t stored_method = 0;
constexpr int64_t greatest_deflate_ratio = 1032;

[[noreturn]] void fail_as_damaged() { fail("it is a zip archive that is cut short or damaged"); }

/// A little-endian number that is not negative.
int64_t field(std::string_view record, std::size_t offset, std::size_t bytes) {
  if (offset + bytes > record.size()) fail_as_damaged();
  int64_t value = 0;
  std::memcpy(&value, &record[offset], bytes);
  if (value < 0) fail_as_damaged();
  return value;
}

std::string bytes_at(const InputFile& file, int64_t offset, int64_t count) {
  if (offset > file.size() || count > file.size() - offset) fail_as_damaged();
  return file.read(offset, count);
}

std::string central_directory(const InputFile& file) {
  const int64_t tail_bytes = std::min(file.size(), zip64_locator_bytes + end_record_bytes + longest_comment);
  const std::string tail = file.read(file.size() - tail_bytes, tail_bytes);
  const std::size_t end = tail.rfind(end_signature, tail.size() - end_record_bytes);
  if (end == std::string::npos) fail_as_damaged();
  if (end < zip64_locator_bytes || !tail.substr(end - zip64_locator_bytes).starts_with(zip64_locator_signature))
    return bytes_at(file, field(tail, end + 16, 4), field(tail, end + 12, 4));
  const std::string record = bytes_at(file, field(tail, end - zip64_locator_bytes + 8, 8), zip64_end_record_bytes);
  return bytes_at(file, field(record, 48, 8), field(record, 40, 8));
}

/// zlib is part of every Linux and macOS, and is opened at run time so that only a reader of archives needs it.
struct Zlib {
  Zlib() {
    const SharedLibrary library{std::array<std::string, 2>{"libz.so.1", "libz.1.dylib"}};
    library.bind(start, "inflateInit2_");
    library.bind(inflate, "inflate");
    library.bind(finish, "inflateEnd");
    library.bind(crc32, "crc32_z");
  }

  static const Zlib& get() {
    return once([] { return Zlib{}; });
  }

  decltype(::inflateInit2_)* start = nullptr;
  decltype(::inflate)* inflate = nullptr;
  decltype(::inflateEnd)* finish = nullptr;
  decltype(::crc32_z)* crc32 = nullptr;
};

std::string inflated(std::string compressed, int64_t bytes) {
  if (bytes / greatest_deflate_ratio > std::ssize(compressed)) fail_as_damaged();
  std::string plain(bytes, '\0');
  const Zlib& zlib = Zlib::get();
  z_stream stream{};
  stream.next_in = reinterpret_cast<Bytef*>(compressed.data());
  stream.next_out = reinterpret_cast<Bytef*>(plain.data());
  if (zlib.start(&stream, -MAX_WBITS, ZLIB_VERSION, sizeof stream) != Z_OK) throw std::bad_alloc{};
  // One call takes sizes of 32 bits.
  const auto piece = [](std::size_t left) { return static_cast<uInt>(std::min<std::size_t>(left, 1 << 30)); };
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = piece(compressed.size() - stream.total_in);
    stream.avail_out = piece(plain.size() - stream.total_out);
    status = zlib.inflate(&stream, Z_NO_FLUSH);
  }
  zlib.finish(&stream);
  if (status != Z_STREAM_END || stream.total_out != plain.size()) fail_as_damaged();
  return plain;
}

}  // namespace

bool ZipArchive::is_one(const InputFile& file) {
  const std::string start = file.read(0, entry_signature.size());
  return start == entry_signature || start == end_signature;
}

ZipArchive::ZipArchive(const InputFile& file) : file_(file) {
  const std::string directory = central_directory(file);
  for (std::size_t at = 0; at < directory.size();) at += add_entry(std::string_view{directory}.substr(at));
}

std::size_t ZipArchive::add_entry(std::string_view directory) {
  const std::size_t name_bytes = field(directory, 28, 2);
  const std::size_t extra_bytes = field(directory, 30, 2);
  const std::size_t length = directory_record_bytes + name_bytes + extra_bytes + field(directory, 32, 2);
  if (!directory.starts_with(directory_signature) || length > directory.size()) fail_as_damaged();
  Entry entry{.flags = field(directory, 8, 2),
              .method = field(directory, 10, 2),
              .checksum = field(directory, 16, 4),
              .compressed_bytes = field(directory, 20, 4),
              .bytes = field(directory, 24, 4),
              .header_offset = field(directory, 42, 4)};

  // The zip64 field holds, in this order, those of the three that did not fit.
  const std::string_view extra = directory.substr(directory_record_bytes + name_bytes, extra_bytes);
  std::size_t at = 0;
  while (at + 4 <= extra.size() && field(extra, at, 2) != zip64_extra_field) at += 4 + field(extra, at + 2, 2);
  at += 4;
  for (int64_t* value : {&entry.bytes, &entry.compressed_bytes, &entry.header_offset}) {
    if (*value == is_in_zip64_field) *value = field(extra, std::exchange(at, at + 8), 8);
  }
  entries_.insert_or_assign(std::string{directory.substr(directory_record_bytes, name_bytes)}, entry);
  return length;
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) all.push_back(name);
  return all;
}

std::string ZipArchive::read(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if ((entry.flags & encrypted_flag) != 0) fail("it is encrypted");
  if (entry.method != stored_method && entry.method != Z_DEFLATED)
    fail("it is compressed by method {}, not by deflate. Save it with numpy.savez_compressed", entry.method);
  const std::string header = bytes_at(file_, entry.header_offset, entry_header_bytes);
  const int64_t start = entry.header_offset + entry_header_bytes + field(header, 26, 2) + field(header, 28, 2);
  std::string bytes = bytes_at(file_, start, entry.compressed_bytes);
  if (entry.method == Z_DEFLATED) bytes = inflated(std::move(bytes), entry.bytes);
  const auto checksum = Zlib::get().crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  if (std::cmp_not_equal(checksum, entry.checksum)) fail_as_damaged();
  return bytes;
}

}  // namespace baton::cli
