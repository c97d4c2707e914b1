// Writes a Program, op by op. Recorded graphs and ONNX models are both functions that call one of these.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "baton/error.hpp"
#include "core/limits.hpp"
#include "graph/ir/known_values.hpp"
#include "graph/ir/program.hpp"
#include "problem/lower/lowered.hpp"
#include "runtime/views.hpp"

namespace baton {

/// A view of one of a program's arrays.
struct Value : SymOperand {
  Ref ref;

  /// False for an optional input that was left out.
  bool is_present() const { return ref.array >= 0; }
};

/// A tensor's values, kept for a graph.
struct Snapshot {
  std::shared_ptr<const Constant> constant;
  Operand operand;

  /// Copies `tensor`, from any device.
  static Snapshot of(const Tensor& tensor);
  /// Takes over a dense host tensor that starts its buffer, and that nothing will write to.
  static Snapshot adopt(const Tensor& tensor);
};

/// What an op's caller may ask for beside its arguments.
struct OpSettings {
  std::string policy;
  std::optional<Tuning> tuning;
  bool has_own_precision = false;
};

/// Shapes depend on the values of these inputs of the graph, so tracing needs them.
class NeedsValues : public Unsupported {
 public:
  NeedsValues(const std::string& message, std::vector<int> inputs) : Unsupported(message), inputs(std::move(inputs)) {}

  std::vector<int> inputs;
};

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Names the steps that follow.
  void set_name(std::string name) { program_.names.push_back(std::move(name)); }
  /// Runs `add_steps`, whose steps follow those of each of `waits`. If `is_awaited`, returns a signal for later waits.
  int in_order(const std::vector<int>& waits, bool is_awaited, std::span<const Value> inputs,
               const std::function<void()>& add_steps);
  /// Runs `add_steps` for a graph within a graph. What it computes from constants is counted against `folding`, if
  /// given.
  void nested(const std::function<void()>& add_steps, std::optional<limits::MemoryBudget> folding = std::nullopt);
  int step_count() const { return static_cast<int>(program_.steps.size()); }
  /// Steps are large, so growing their list is a good part of the time that a long program takes to write.
  void expect_steps(std::size_t count) { program_.steps.reserve(count); }

  Value input(int number, const SymOperand& operand);
  /// One for each, which is not present where the operand is not.
  std::vector<Value> inputs(std::span<const std::optional<SymOperand>> operands);
  Value constant(const Snapshot& snapshot);
  /// A small tensor of these elements, in row-major order. It is a constant if none depends on a free axis.
  Value sizes(const Dims& shape, DType dtype, std::vector<SymScalar> elements);
  Value external(const Tensor& tensor);
  Value scratch(const Dims& shape, DType dtype);
  Value view(const Value& base, const View& view);
  /// `op` has static storage.
  Value apply(std::string_view op, const Lowering& lower, std::span<const Value> inputs,
              std::span<const SymScalar> scalars = {}, const OpSettings& settings = {});
  /// `value` itself, or a copy if later steps could change it.
  Value as_of_now(const Value& value);
  /// Copies `value` into an external or a scratch array.
  void assign(std::string_view op, const Value& destination, const Value& value);
  void add_command(std::string_view op, Command command, std::span<const Value> reads = {},
                   std::span<const Value> writes = {}, std::vector<SymScalar> scalars = {});
  /// As `memmove`, between two rows of bytes.
  void copy_bytes(const Value& source, const Value& destination);
  /// Makes a row-major copy of `value` the next output.
  void output(const Value& value);

  /// The elements on the host, or nothing if they depend on more than constants.
  std::optional<Tensor> evaluate(const Value& value);
  /// Whether the elements depend only on constants and sizes, and whether `elements` then needs no guard.
  bool is_known(const Value& value) const { return known_.is_known(value.ref); }
  bool is_known_symbolically(const Value& value) const;
  /// Of a known value, in row-major order.
  std::vector<SymScalar> elements(const Value& value) { return known_.elements(value.ref, value); }

  /// The numbers of the inputs from which `value` is computed. None if something else that varies has a part in it.
  std::vector<int> inputs_behind(const Value& value) const;

  Program finish() &&;

 private:
  void add_step(std::string_view op, SymLowered lowered, std::span<const Value> inputs,
                std::span<const SymScalar> scalars, const Ref& output);
  void check_indices(std::string_view op, const Value& indices, SymInt extent);
  bool are_all_in_range(const Value& indices, SymInt extent);
  void inline_single_sizes(Step& step);
  Step& new_step(std::string_view op);

  Program program_;
  KnownValues known_{program_};
  int signal_count_ = 0;
  int nesting_ = 0;
  std::optional<limits::MemoryBudget> folding_;
  std::vector<Value> worst_indices_;
  std::map<const Constant*, Ref> constants_;
  std::map<std::pair<int64_t, int64_t>, Ref> externals_;
};

/// Adds a computation on `inputs` to a program, and gives its results.
using Trace = std::function<std::vector<Value>(Builder& builder, std::span<const Value> inputs)>;

}  // namespace baton
