// What tracing knows about the elements of arrays, so that shapes can depend on them.
#pragma once

#include <map>
#include <set>

#include "graph/ir/program.hpp"

namespace baton {

/// An array is known if it depends on no input's data: only on constants and sizes. It is also constant if it depends
/// on no free axis. Nothing is computed until it is asked for.
class KnownValues {
 public:
  /// The most elements of a tensor of sizes. That suits a shape or a list of pads, and not an image.
  static constexpr int64_t most_sizes = 64;

  explicit KnownValues(const Program& program) : program_(program) {}

  bool is_known(const Ref& ref) const { return program_.is_constant(ref) || writers_.contains(ref.array); }
  bool is_constant(const Ref& ref) const { return is_known(ref) && !varying_.contains(ref.array); }
  /// Of a known array that is not one of the program's constants.
  const Step& writer_of(const Ref& ref) const { return program_.steps[writers_.at(ref.array)]; }

  /// Notes the program's last step, if all that it reads is known.
  void note_last_step();
  /// Notes the elements of an array of sizes, in memory order.
  void note_sizes(int array, std::vector<SymScalar> elements) { sizes_[array] = std::move(elements); }
  bool holds_sizes(const Ref& ref) const { return sizes_.contains(ref.array); }

  /// The elements that `step` writes, if it computes a small tensor from sizes.
  std::optional<std::vector<SymScalar>> sizes_written_by(const Step& step);
  /// The elements of a view of a known array, in row-major order. Whatever can't stay symbolic is pinned.
  std::vector<SymScalar> elements(const Ref& ref, const SymOperand& view);
  /// The bytes of a known array, on the host. The sizes that it depends on are pinned.
  Buffer bytes(int array);

 private:
  SymScalar element(const Ref& ref, DType dtype, int64_t offset);

  const Program& program_;
  std::map<int, int> writers_;  ///< The step that writes each known temporary.
  std::set<int> varying_;
  std::map<int, std::vector<SymScalar>> sizes_;
  std::map<int, std::shared_ptr<const Constant>> computed_;
  std::map<int, Buffer> bytes_;
};

}  // namespace baton
