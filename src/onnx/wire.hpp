// Protocol buffer fields, in whichever form the writer chose. Field numbers are those of onnx.proto.
#pragma once

#include <concepts>
#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace baton::onnx {

/// protozero only asserts that a field has the type asked for, so each getter here checks first.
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

}  // namespace baton::onnx
