// A graph at one set of input sizes: arrays, and steps over them in an order that is right. Passes rewrite this.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "baton/routing.hpp"
#include "graph/constant.hpp"
#include "problem/problem.hpp"

namespace baton {

enum class Role : std::uint8_t {
  temporary,  ///< Dense, and written whole by one step. It lives in the arena.
  output,     ///< The same, in memory that each run names.
  input,      ///< Named by each run, and never written.
  constant,
  external,  ///< A buffer of the caller's, which any number of steps may read and write.
};

struct Array {
  Role role = Role::temporary;
  int64_t bytes = 0;  ///< Of a temporary or an output.
  int number = 0;     ///< Of an input or an output.
  int alignment = full_alignment;
  std::shared_ptr<const Constant> constant;
  std::shared_ptr<const Buffer> buffer;  ///< Of an external.
};

/// Where an operand's element 0 lies.
struct Ref {
  int array = -1;
  int64_t offset = 0;  ///< In bytes.

  friend bool operator==(const Ref&, const Ref&) = default;
};

/// The alignment and constness of the problem's operands are only set when a plan is made, from their arrays.
struct Step {
  std::string name;  ///< Its node's id. A fused step keeps that of its chief part.
  std::vector<std::string_view> ops;
  Problem problem;
  std::vector<Ref> inputs;
  std::vector<Ref> outputs;
  std::vector<Scalar> scalars;
  std::string policy;
  std::optional<Tuning> tuning;
  bool has_own_precision = false;

  /// Each adds an argument, and gives the Expr that stands for it. An input that the step has is not added again.
  Expr read(const Ref& ref, const Operand& operand);
  Expr scalar(const Scalar& value, DType dtype);
  /// Drops the inputs and scalars that no Expr uses, and numbers the rest in order of use.
  void compact();
  bool fits_limits() const { return inputs.size() + outputs.size() <= max_operands && scalars.size() <= max_scalars; }
};

struct Program {
  std::vector<Array> arrays;
  std::vector<Step> steps;
  std::vector<Operand> outputs;

  const Array& array_of(const Ref& ref) const { return arrays[ref.array]; }
  bool is_constant(const Ref& ref) const { return array_of(ref).role == Role::constant; }
  bool is_temporary(const Ref& ref) const { return array_of(ref).role == Role::temporary; }
  Ref add(Array array);
  /// A constant that holds the one output of `step`, all of whose inputs are constant.
  std::shared_ptr<const Constant> recipe_for(const Step& step) const;
  void erase_steps(const std::vector<bool>& is_gone);
};

/// Who writes and reads each array.
class Usage {
 public:
  explicit Usage(const Program& program);

  /// The step that writes a temporary or an output, or else -1.
  int writer(const Ref& ref) const { return writers_[ref.array]; }
  /// In order, with a step once for each of its inputs that lies in the array.
  const std::vector<int>& readers(const Ref& ref) const { return readers_[ref.array]; }
  /// Whether the step would do the same at any later place, so long as its results' readers come after it.
  bool is_movable(const Step& step) const;

 private:
  std::vector<int> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> changes_;
};

}  // namespace baton
