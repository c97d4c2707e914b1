// Program, the IR that passes rewrite: arrays, and steps over them in a valid order. Its sizes are symbolic.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backend/user_kernel.hpp"
#include "baton/routing.hpp"
#include "graph/ir/constant.hpp"
#include "problem/symbolic.hpp"
#include "runtime/block.hpp"
#include "runtime/byte_range.hpp"

namespace baton {

enum class Role : std::uint8_t {
  temporary,  ///< Dense, and written whole by one step. It lives in the arena.
  output,     ///< As a temporary, but in memory that each run supplies.
  input,      ///< Supplied by each run, and never written.
  constant,
  scratch,   ///< In the arena, and any number of steps may read and write it.
  external,  ///< A buffer of the caller's, which any number of steps may read and write.
};

struct Array {
  Role role = Role::temporary;
  SymInt bytes = 0;  ///< Of a temporary, an output or a scratch array.
  int number = 0;    ///< Of an input or an output.
  int alignment = full_alignment;
  std::shared_ptr<const Constant> constant;
  std::shared_ptr<const Buffer> buffer;  ///< Of an external.

  bool is_in_arena() const { return role == Role::temporary || role == Role::scratch; }
};

/// Where an operand's element 0 lies.
struct Ref {
  int array = -1;
  SymInt offset = 0;  ///< In bytes.

  /// Equal only if the two are the same address at all sizes.
  friend bool operator==(const Ref& left, const Ref& right) {
    return left.array == right.array && known_equal(left.offset, right.offset);
  }
};

/// What a step does if it does not compute a Problem. The step's `problem` then only lists its operands.
struct Command {
  enum class Kind : std::uint8_t {
    kernel,   ///< A user's kernel. It may read its outputs too.
    copy,     ///< Between two contiguous byte ranges that don't overlap.
    fill,     ///< Sets a contiguous byte range to the value of scalar 0.
    join,     ///< Does no work, and only carries dependencies.
    barrier,  ///< A join that every later step waits for.
  };

  Kind kind = Kind::join;
  std::shared_ptr<const Launcher> kernel;
  std::vector<int> operand_slots;  ///< A kernel's pointers in turn, numbered as the inputs and then the outputs.
  std::vector<KernelParameter> parameters;
};

/// The alignment and constness of the problem's operands are only set when a plan is made, from their arrays.
struct Step {
  std::string name;  ///< Its node's id. A fused step keeps the id of its main op.
  std::vector<std::string_view> ops;
  SymProblem problem;
  std::vector<Ref> inputs;
  std::vector<Ref> outputs;
  std::vector<SymScalar> scalars;
  std::string policy;
  std::optional<Tuning> tuning;
  bool has_own_precision = false;
  std::optional<Command> command;
  std::vector<int> nodes;  ///< Its node and those fused into it, as indices into the program's `names`.
  /// Explicit dependencies: a step runs after each earlier step whose `signals` hold one of its `waits`.
  std::vector<int> waits;
  std::vector<int> signals;

  template <class Core>
  bool is() const {
    return !command && problem.as<Core>() != nullptr;
  }
  bool is(Command::Kind kind) const { return command && command->kind == kind; }
  bool is_product() const { return is<SymMatmul>() || is<SymConv>(); }
  bool is_ordered() const { return !waits.empty() || !signals.empty(); }
  /// Whether it is the same at all sizes: none of its extents, strides, offsets and scalars depends on a free axis.
  bool is_fixed() const;
  /// Operand slots number the inputs first, and then the outputs.
  int operand_count() const { return static_cast<int>(inputs.size() + outputs.size()); }
  const Ref& ref_at(int slot) const { return slot < std::ssize(inputs) ? inputs[slot] : outputs[slot - inputs.size()]; }
  const SymOperand& operand_at(int slot) const {
    return slot < std::ssize(inputs) ? problem.inputs[slot] : problem.outputs[slot - inputs.size()].operand;
  }
  Ref& ref_at(int slot) { return const_cast<Ref&>(std::as_const(*this).ref_at(slot)); }
  SymOperand& operand_at(int slot) { return const_cast<SymOperand&>(std::as_const(*this).operand_at(slot)); }
  Access access_at(int slot) const { return slot < std::ssize(inputs) ? Access::read : Access::write; }

  /// `read` adds an input and `scalar` a scalar, and each returns the Expr for it. An identical input is reused.
  Expr read(const Ref& ref, const SymOperand& operand);
  Expr scalar(const SymScalar& value, DType dtype);
  /// Drops the inputs and scalars that no Expr uses, and numbers the rest in order of use.
  void compact();
  /// Appends the ops and nodes of `other`, which was fused into this step.
  void append_names(const Step& other);
  bool fits_limits() const { return inputs.size() + outputs.size() <= max_operands && scalars.size() <= max_scalars; }
};

/// Bytes within one array, or within the device's memory for an external.
struct Region {
  int space;
  ByteRange range;
};

/// A range check of a gather's indices at run time. The result of `lower::WorstIndex` is an extra output, which each
/// run compares with `extent`.
struct IndexReport {
  std::string node;
  SymInt extent = 0;
  bool is_assumption = false;  ///< See `Builder::assume_equal`.
};

struct Program {
  std::vector<Array> arrays;
  std::vector<Step> steps;
  std::vector<SymOperand> outputs;  ///< The graph's, and then one for each of `index_reports`.
  std::vector<IndexReport> index_reports;
  std::vector<std::string> names;
  /// If set, passes note here why they did not fuse two nodes.
  std::optional<std::map<std::pair<int, int>, std::string_view>> blockers;

  const Array& array_of(const Ref& ref) const { return arrays[ref.array]; }
  bool is_constant(const Ref& ref) const { return array_of(ref).role == Role::constant; }
  /// Whether the step reads the same constant elements through that input at all sizes. It may broadcast them.
  bool is_fixed_constant(const Step& step, int slot) const;
  bool is_temporary(const Ref& ref) const { return array_of(ref).role == Role::temporary; }
  bool writes_one_temporary(const Step& step) const {
    return step.outputs.size() == 1 && is_temporary(step.outputs.front());
  }
  /// The bytes that an operand in an external or scratch array touches. That is the whole array if the operand depends
  /// on a free axis.
  Region region_of(const Step& step, int slot) const;
  void note_blocker(const Step& first, const Step& second, std::string_view reason);
  Ref add(Array array);
  /// A constant that holds the one output of `step`, which is fixed and reads only constants.
  std::shared_ptr<const Constant> recipe_for(const Step& step) const;
  /// Removes the marked steps, and returns their count.
  int erase_steps(const std::vector<bool>& is_gone);
  /// Puts any number of steps in the place of each step that `replacements` has, and returns the count of those.
  int replace_steps(std::map<int, std::vector<Step>> replacements);
};

/// Def-use information: the steps that write and read each array. It is not updated when the program changes.
class Usage {
 public:
  explicit Usage(const Program& program);

  /// The step that writes a temporary or an output, or else -1, as for an output that is only appended to.
  int writer(const Ref& ref) const { return writers_[ref.array]; }
  /// The steps that read the array, in order. A step appears once for each of its inputs in the array.
  const std::vector<int>& readers(const Ref& ref) const { return readers_[ref.array]; }
  /// Whether the step can be delayed up to its first reader. It can't if it is a Command, has explicit dependencies, or
  /// touches memory that steps write in place.
  bool is_movable(const Step& step) const;

 private:
  std::vector<int> writers_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> changes_;
};

}  // namespace baton
