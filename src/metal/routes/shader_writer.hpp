// Writes the generated part of a shader: its settings, its sizes, and the functions that evaluate a problem's Exprs.
// The algorithm itself is a file in kernels/.
#pragma once

#include <concepts>
#include <map>

#include "backend/printer.hpp"
#include "metal/routes/shader.hpp"

namespace baton::metal {

/// A parameter of a generated function, which stands for the next `axes` axes. As an `Index` it counts through them
/// row-major, and as a type that `ShaderWriter::indices` has declared it holds a position along each.
struct Coordinate {
  std::string_view name;
  int axes = 1;
  std::string_view type = "Index";
};
using Coordinates = std::vector<Coordinate>;

/// The Metal type in which values of `dtype` are computed.
std::string_view value_type(DType dtype);

/// The elements in a `Vector` of kernels/vectors.metal.
inline constexpr int vector_size = 4;

/// The threadgroup memory of a tile of the problem's sources, with the padding that kernels/vectors.metal gives it.
int64_t tile_bytes(const Problem& problem, int64_t rows, int64_t row_length);

class ShaderWriter {
 public:
  /// Declares `Results`, with a member for each of the core's results, and `Value`, the type of the first. A
  /// `simd_width` above 1 lets the shader count on SIMD-groups of that width.
  ShaderWriter(const Problem& problem, Extents extents, int group_size, int simd_width = 1);

  /// A compile-time constant.
  void setting(std::string_view name, std::integral auto value) { constant(name, value); }
  /// The function `size::name(at)`.
  void size(std::string_view name, int64_t value);

  /// Declares `type`, a position in `shape`, and `name_at(at, number)`, which finds the one with a row-major number.
  Coordinate indices(std::string_view type, std::string_view name, const Dims& shape);
  /// Declares `Vector` for the problem's sources.
  void declare_vectors();

  /// For an input whose layout the kernel knows: `name::data(at)` is its element 0, and `name::Format` its format.
  void array(std::string_view name, int slot);
  /// `name(at, coordinates...)` gives the source's value.
  void source(std::string_view name, const Source& source, const Coordinates& coordinates);
  /// The same, and `name_vector(at, coordinates...)`, which gives the four values from there on along the coordinate
  /// `along`. That is one load where they are neighbours in memory.
  void vector_source(std::string_view name, const Source& source, const Coordinates& coordinates,
                     std::string_view along);
  /// `name::element(at, coordinates..., results)` gives `value`, of the type `name::Type`, over the problem's shape.
  void term(std::string_view name, const Expr& value, const Coordinates& coordinates);
  /// `name(at, coordinates..., results)` computes and stores the outputs that `is_stored` accepts, or all. They have
  /// `shape`.
  void store(std::string_view name, const Dims& shape, const Coordinates& coordinates,
             const std::function<bool(const Output&)>& is_stored = {});

  void append(std::string_view text) { body_ += text; }
  void include(std::string_view file);

  /// Adds `file`, and an entry point of the same name that calls its `run`.
  Shader finish(std::string_view file, Passes passes, int64_t group_memory_bytes = 0);

 private:
  struct LoadedAxis {
    std::string extent;
    std::string stride;
  };

  void constant(std::string_view name, int64_t value);
  std::string number(int64_t value);
  std::string element(int slot, const Operand& operand, std::span<const std::string> indices);
  std::string leaf(const Instruction& leaf, std::span<const std::string> arguments);
  std::string guarded_load(int slot, std::span<const std::string> indices);
  std::string locate(const Dims& shape, const Coordinates& coordinates);
  std::string evaluate(const Expr& value, const Dims& shape, const Coordinates& coordinates);
  std::string entry_point() const;

  const Problem& problem_;
  Extents extents_;
  std::vector<Operand> operands_;
  /// By slot. An Expr may load an operand hundreds of times, and a shader has few words, so those loads share them.
  std::map<int, std::vector<LoadedAxis>> loaded_axes_;
  Shader shader_;
  std::string body_;
  int64_t largest_ = 0;  ///< Of all extents and offsets, which decides whether 32 bits can index.
};

}  // namespace baton::metal
