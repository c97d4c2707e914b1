// Evaluates Exprs a tile at a time: each function is one vector loop over values that stay in the first-level cache.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/evaluator/affine_load.hpp"

namespace baton::cpu {

/// How much of a tile a value takes to compute: one element, one for each row, or all.
enum class Variation : std::uint8_t { uniform, by_row, by_element };

/// Straight-line code for some of a problem's Exprs. It is immutable.
class ExprProgram {
 public:
  struct Options {
    Plane plane;

    /// The numbers of the problem's outputs that it stores.
    std::vector<int> outputs;

    /// A value that it leaves for the caller.
    std::optional<Expr> kept;

    Variation results = Variation::by_element;

    /// Tiles hold whole rows, and the program folds them to find the results of the problem's Reduce.
    bool reduces_rows = false;
  };

  ExprProgram(const Kernels& kernels, const Problem& problem, const Options& options);

  /// The most elements in a tile.
  int64_t capacity() const { return capacity_; }

  /// The most rows in a tile. One that is as wide as the problem, or has 32 columns, reaches the capacity first.
  int64_t tallest() const { return tallest_; }

  /// Whether an Evaluator's values fit on the stack.
  bool is_compact() const { return scratch_bytes_ <= stack_bytes; }

 private:
  friend class Evaluator;
  friend class ExprCompiler;

  static constexpr int64_t stack_bytes = 48 << 10;

  enum class Action : std::uint8_t {
    call,
    constant,
    scalar,
    index,
    read,
    result,
    load,
    load_runs,
    affine_load,
    broadcast,
    reduce
  };

  struct Operation : Term {
    Action action = Action::call;
    Variation variation = Variation::uniform;
    std::vector<int> arguments;  ///< Earlier steps.
    ElementwiseKernel function = nullptr;
    CopyKernel read = nullptr;
    Reducer reducer{};
    int run_axis = 0;       ///< For `load_runs`: the input's axis whose index grows by one with each column.
    bool in_place = false;  ///< It may leave a value where it lies, or compute it where it is to be stored.
    int held_bytes = 0;
    bool is_dense = false;  ///< Something other than a function uses its value, which so can't have gaps or repeats.
    int64_t offset = 0;     ///< Of its value in the scratch memory.
  };

  /// An operand, with its strides along the plane.
  struct View : Layout {
    int element_bytes = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
  };

  struct Store {
    int operation = 0;
    int operand = 0;
    CopyKernel write = nullptr;
  };

  Plane plane_;
  std::vector<Operation> operations_;
  std::vector<int> varying_operations_;
  std::vector<View> views_;  ///< Of the inputs, and then the outputs.
  std::vector<Store> stores_;
  std::vector<AffineLoad> affine_loads_;  ///< Their steps' slots count these.
  int kept_operation_ = 0;
  int64_t capacity_ = 0;
  int64_t tallest_ = 0;
  int64_t scratch_bytes_ = 0;
};

/// One thread's use of an ExprProgram during one launch.
class Evaluator {
 public:
  Evaluator(const ExprProgram& program, const Arguments& arguments);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// Evaluates and stores the tile that starts at `origin`. `results` are the core's, from that same corner.
  void run(const Dims& origin, Extent extent, std::span<const Strided> results = {});

  /// The last tile's kept value, without gaps.
  const std::byte* kept() const { return values_[program_.kept_operation_].data; }

 private:
  using Operation = ExprProgram::Operation;

  void perform(const Operation& operation, Extent extent, TileValue& value);
  void call(const Operation& operation, Extent extent, TileValue& value) const;
  void broadcast(const Operation& operation, Extent extent, TileValue& value) const;
  void read(const Operation& operation, Strided memory, Extent extent, TileValue& value) const;
  void write_index(const Operation& operation, Extent extent, std::byte* out) const;
  void load(const Operation& operation, Extent extent, std::byte* out) const;
  void load_runs(const Operation& operation, Extent extent, std::byte* out) const;
  void reduce(const Operation& operation, Extent extent, std::byte* out) const;
  Strided corner_of(int operand) const;

  const ExprProgram& program_;
  const Arguments& arguments_;
  const Dims* origin_ = nullptr;
  std::span<const Strided> results_;
  std::byte* scratch_;
  TileValue* values_;
  std::unique_ptr<Memory> heap_;
  alignas(cache_line) std::array<std::byte, ExprProgram::stack_bytes> stack_;
};

}  // namespace baton::cpu
