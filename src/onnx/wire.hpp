// Reads the fields of a protocol buffer message, with checked wire types.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace baton::onnx {

/// protozero checks a field's wire type only with an assertion, so each getter here checks it first, and throws.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() { return reader_.next(); }
  std::uint32_t number() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::string_view bytes() {
    expect(protozero::pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  std::int64_t integer() {
    expect(protozero::pbf_wire_type::varint);
    return reader_.get_int64();
  }

  /// These two take a repeated field, packed or not.
  void append_integers(std::vector<std::int64_t>& values) {
    if (!is_packed()) return values.push_back(integer());
    for (const std::int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }

  template <class Real>
  void append_reals(std::vector<double>& values) {
    constexpr bool is_float = std::same_as<Real, float>;
    if (!is_packed()) {
      expect(is_float ? protozero::pbf_wire_type::fixed32 : protozero::pbf_wire_type::fixed64);
      values.push_back(is_float ? reader_.get_float() : reader_.get_double());
    } else if constexpr (is_float) {
      for (const float value : reader_.get_packed_float()) values.push_back(value);
    } else {
      for (const double value : reader_.get_packed_double()) values.push_back(value);
    }
  }

 private:
  bool is_packed() const { return reader_.wire_type() == protozero::pbf_wire_type::length_delimited; }
  void expect(protozero::pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception{};
  }

  protozero::pbf_reader reader_;
};

/// Calls `visit` with the reader at each field that has this number.
template <class Visit>
void for_each_field(std::string_view message, std::uint32_t number, const Visit& visit) {
  for (Fields fields{message}; fields.next();) {
    if (fields.number() == number) {
      visit(fields);
    } else {
      fields.skip();
    }
  }
}

/// If a field that is not repeated occurs more than once, the last one counts.
inline std::optional<std::string_view> find_bytes(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  for_each_field(message, number, [&](Fields& field) { found = field.bytes(); });
  return found;
}

inline std::optional<std::int64_t> find_integer(std::string_view message, std::uint32_t number) {
  std::optional<std::int64_t> found;
  for_each_field(message, number, [&](Fields& field) { found = field.integer(); });
  return found;
}

}  // namespace baton::onnx
