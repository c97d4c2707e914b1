// Writes the generated part of a shader: its settings, its sizes, and the functions that evaluate a problem's Exprs.
// The algorithm itself is a file in kernels/.
#pragma once

#include "backend/printer.hpp"
#include "metal/routes/shader.hpp"

namespace baton::metal {

/// An integer parameter of a generated function, which counts row-major through the next `axes` axes.
struct Coordinate {
  std::string_view name;
  int axes = 1;
};
using Coordinates = std::vector<Coordinate>;

/// The Metal type in which values of `dtype` are computed.
std::string_view value_type(DType dtype);

class ShaderWriter {
 public:
  /// Declares `Results`, with a member for each of the core's results, and `Value`, the type of the first.
  ShaderWriter(const Problem& problem, Extents extents, int group_size);

  /// A compile-time constant.
  void setting(std::string_view name, int value);
  /// The function `size::name(at)`.
  void size(std::string_view name, int64_t value);

  /// `name(at, coordinates...)` gives the source's value.
  void source(std::string_view name, const Source& source, const Coordinates& coordinates);
  /// `name::element(at, coordinates..., results)` gives `value` over the problem's shape.
  void pass(std::string_view name, const Expr& value, const Coordinates& coordinates);
  /// `name(at, coordinates..., results)` computes and stores the outputs that `is_stored` accepts, or all. They have
  /// `shape`.
  void store(std::string_view name, const Dims& shape, const Coordinates& coordinates,
             const std::function<bool(const Output&)>& is_stored = {});

  void append(std::string_view text) { body_ += text; }
  void include(std::string_view file);

  /// Adds `file`, and an entry point of the same name that calls its `run`.
  Shader finish(std::string_view file, int64_t groups, int64_t group_memory_bytes = 0);

 private:
  std::string number(int64_t value);
  std::string element(int slot, const Operand& operand, std::span<const std::string> indices);
  std::string leaf(const Instruction& leaf, std::span<const std::string> arguments);
  std::string guarded_load(int slot, std::span<const std::string> indices);
  std::string locate(const Dims& shape, const Coordinates& coordinates);
  std::string evaluate(const Expr& value, const Dims& shape, const Coordinates& coordinates);
  std::string entry_point(int64_t groups);

  const Problem& problem_;
  Extents extents_;
  std::vector<Operand> operands_;
  Shader shader_;
  std::string body_;
  int64_t largest_ = 0;  ///< Of all extents and offsets, which decides whether 32 bits can index.
};

}  // namespace baton::metal
