// Carries one step's operands into another step's index space.
#pragma once

#include <functional>
#include <optional>

#include "graph/ir/program.hpp"
#include "runtime/views.hpp"

namespace baton {

/// Two index spaces that meet in one array. `home` covers it densely, and `visitor` is any view of it.
struct Reindexing {
  SymLayout home;
  SymLayout visitor;
  SymInt offset = 0;  ///< Of the visitor's element 0, in elements.

  /// `layout` is over the home's shape. The result gives, at each of the visitor's indices, the element that `layout`
  /// gives at the home's index of the same place in the array. There is none if strides can't say that.
  std::optional<Viewed> carry(const SymLayout& layout) const;
  /// The same for a position along one of the home's axes.
  std::optional<Expr> carry_index(int axis) const;
  /// Whether the visitor meets each element of the array just once.
  bool is_one_to_one() const;
};

/// Whether a reader's input `slot` may become `view`.
using ViewTest = std::function<bool(const Step& reader, int slot, const SymOperand& view)>;

/// Has all who read the one output of `writer` read `operand` at `ref` instead, which has the output's shape and
/// values. If one of them can't, nothing changes and it returns false.
bool redirect_readers(Program& program, const Usage& usage, const Step& writer, Ref ref, const SymOperand& operand,
                      const ViewTest& accepts);

}  // namespace baton
