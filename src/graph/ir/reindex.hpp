// Translates one step's operands into another step's index space, which fusion needs when the reader sees the writer's
// result through a view.
//
// For example, a Map computes `y[i, j] = x[i, j] + bias[j]`, and its reader sees `y` transposed. To inline the Map, the
// reader needs `x` transposed too, and `bias` with strides [1, 0] and not [0, 1].
//
// The trap is that strides can't express every such view: if the reader sees `y` flattened, `bias[k % n]` has no
// stride. The result is then nothing, and the steps stay unfused.
#pragma once

#include <functional>
#include <optional>

#include "graph/ir/program.hpp"
#include "runtime/views.hpp"

namespace baton {

/// Two views of one array. `writer` covers it densely, and `reader` is any view of it.
struct Reindexing {
  SymLayout writer;
  SymLayout reader;
  SymInt offset = 0;  ///< Of the reader's element 0, in elements.

  /// Translates `layout` from the writer's index space to the reader's: where a writer index and a reader index address
  /// the same element of the array, `layout` and the result give the same offset. Nothing if no strides do that.
  std::optional<Viewed> translate(const SymLayout& layout) const;
  /// As `translate`, for `Expr::index(axis)` of the writer's index space.
  std::optional<Expr> translate_index(int axis) const;
  /// Whether the reader meets each element of the array just once.
  bool is_one_to_one() const;
  /// If the reader only permutes the writer's axes, its axis for each of those. That is -1 for an extent of 1.
  std::optional<Dims> reader_axes() const;
};

/// Whether a reader's input `slot` may become `view`.
using ViewTest = std::function<bool(const Step& reader, int slot, const SymOperand& view)>;

/// Redirects every reader of `writer`'s one output to `operand` at `ref`, which has the same shape and values. If any
/// reader can't be redirected, nothing changes and the result is false.
bool redirect_readers(Program& program, const Usage& usage, const Step& writer, Ref ref, const SymOperand& operand,
                      const ViewTest& accepts);

}  // namespace baton
