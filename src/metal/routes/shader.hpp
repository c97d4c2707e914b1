// A generated shader, and the route that launches it.
#pragma once

#include "metal/runtime/context.hpp"

namespace baton::metal {

/// The dispatches of one launch, which run one after another.
struct Passes {
  std::vector<int64_t> groups;  ///< The threadgroups of each.
  int64_t workspace_bytes = 0;
};

/// Buffer 0 of every shader is an array of 64-bit words. The workspace follows, and then the operands. The first words
/// describe the pass, the next say where element 0 of each operand lies in its binding, and the others hold extents,
/// strides and scalars.
struct Shader {
  static constexpr int pass_word = 0;
  static constexpr int groups_word = 1;
  static constexpr int first_origin_word = 2;
  static constexpr int first_operand_buffer = 2;

  struct ScalarWord {
    int word;
    int slot;
    DType dtype;
  };

  std::string entry;
  std::string source;
  std::vector<int64_t> words;
  std::vector<ScalarWord> scalars;
  Passes passes;
  int group_size = 0;
  int64_t group_memory_bytes = 0;
  int simd_width = 1;  ///< The width that it counts on, or 1 if it uses no SIMD-group operation.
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
