// A generated shader, and the route that launches it.
#pragma once

#include "metal/runtime/context.hpp"

namespace baton::metal {

/// Buffer 0 of every shader is an array of 64-bit words, and the operands follow. The first words say where element 0
/// of each operand lies in its binding, and the others hold extents, strides and scalars.
struct Shader {
  struct ScalarWord {
    int word;
    int slot;
    DType dtype;
  };

  std::string entry;
  std::string source;
  std::vector<int64_t> words;
  std::vector<ScalarWord> scalars;
  int64_t groups = 0;
  int group_size = 0;
  int64_t group_memory_bytes = 0;
  int simd_width = 0;  ///< The width that it counts on, if any.
};

/// Whether extents and strides are arguments or are compiled in.
enum class Extents : bool { general, fixed };

/// One of our own kernels, applied to a problem.
struct Variant {
  std::string name;
  double predicted_seconds = 0;
  std::function<Shader(const Problem&, Extents)> write;
};

/// The name of a route with fixed extents ends in this.
inline constexpr std::string_view fixed_suffix = "/fixed";

Route route_for(const SharedContext& context, const std::shared_ptr<const Problem>& problem, const Variant& variant,
                Extents extents);

}  // namespace baton::metal
