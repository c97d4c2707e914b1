// A vectorised interpreter of Exprs, in the manner of NumExpr.
//
// The CPU back end compiles no code at run time, and interpreting an Expr for each element would be far too slow. So
// the unit of interpretation is a *tile*: a few thousand elements that span two axes of the index space. Each function
// of the Expr is one precompiled vector loop over the tile, and the values between them stay in cache.
//
// Those loops work in whole chunks of 16 elements, and may run past the end of a row. So a value may only be used in
// place, in an operand's own memory, where its rows are whole chunks. Otherwise it is copied to scratch memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cpu/evaluator/affine_load.hpp"
#include "cpu/evaluator/blend.hpp"
#include "cpu/evaluator/row_chain.hpp"

namespace baton::cpu {

/// Straight-line code for some of a problem's Exprs. It is immutable.
class ExprProgram {
 public:
  struct Options {
    Plane plane;

    /// The numbers of the problem's outputs that it stores.
    std::vector<int> outputs;

    /// A value that is not stored, but left for the caller in `Evaluator::kept`.
    std::optional<Expr> kept;

    /// How the core's results vary.
    Variation results = Variation::by_element;

    /// Tiles hold whole rows, and the program itself reduces them to the results of the problem's Reduce.
    bool reduces_rows = false;

    /// The caller only wants `kept` in order to reduce its rows in this way. The program may then do that itself.
    std::optional<Combine> kept_reduction;

    /// The caller takes `kept` with any pitch.
    bool allows_gaps = false;

    /// Values that depend only on results, and on inputs that vary by column alone, are *fixed*: they are kept from
    /// tile to tile. An Evaluator's tiles must then all have the same results, as those along a reduction's axes do.
    bool keeps_fixed_values = false;

    /// About how much of the cache a tile's live values may take. With this default, they fit on the stack.
    int64_t live_bytes = 16 << 10;
  };

  ExprProgram(const Kernels& kernels, const Problem& problem, const Options& options);

  /// The most elements in a tile.
  int64_t capacity() const { return capacity_; }

  /// The most rows in a tile. This only limits a tile that is narrower than both the problem and 32 columns.
  int64_t tallest() const { return tallest_; }

  /// The size of an Evaluator's values.
  int64_t scratch_bytes() const { return scratch_bytes_; }

  /// Whether tiles go straight from memory to memory. They may then be larger than `capacity`.
  bool is_bufferless() const { return is_bufferless_; }

  /// Whether a tile may be deeper than 1 along the plane's `depth_axis`.
  bool takes_depth() const { return takes_depth_; }

  /// If a tile's rows share the indices of a gather, how many it takes to repay setting those up. Otherwise 0.
  int64_t gathered_rows() const { return gathered_rows_; }

  /// Whether it has done the `kept_reduction`, and so keeps one value for each row.
  bool keeps_reduced_rows() const { return operations_[kept_operation_].variation == Variation::by_row; }

 private:
  friend class Evaluator;
  friend class ExprCompiler;
  friend class ScratchAllocator;

  static constexpr int64_t stack_bytes = 48 << 10;

  enum class Action : std::uint8_t {
    call,
    constant,
    scalar,
    index,
    read,
    result,
    load,         ///< With any indices, one element at a time.
    load_runs,    ///< Each row is a run of neighbours along one axis of the input.
    gather,       ///< Each row takes the same positions along one axis of the input, which another input lists.
    affine_load,  ///< See affine_load.hpp.
    blend,        ///< See blend.hpp.
    row_chain,    ///< See row_chain.hpp.
    broadcast,
    reduce,
    reserve  ///< Only the memory for a value, which the first operation that uses it writes.
  };

  struct Operation : Term {
    Action action = Action::call;
    Variation variation = Variation::uniform;
    std::vector<int> arguments;  ///< Earlier operations.
    ElementwiseKernel function = nullptr;
    CopyKernel read = nullptr;
    Reducer reducer{};
    int run_axis = 0;       ///< For `load_runs` and `gather`: the input's axis whose index changes along a row.
    int index_slot = 0;     ///< For `gather`: the input that lists those indices.
    bool in_place = false;  ///< A read may use the input's memory as its value, and a call may write to the output.
    bool copies_to_output = false;  ///< It writes straight into the output, and not into scratch memory.
    int held_bytes = 0;
    bool is_dense = false;        ///< Its value must be a contiguous tile, because something other than a call uses it.
    bool may_repeat_row = false;  ///< Its value may have a pitch of 0, so no user may overwrite it.
    bool is_chunked = false;      ///< Something reads its value in whole chunks, and so past the end of a row.
    int64_t offset = 0;           ///< Of its value in the scratch memory.

    /// Whether one element, with a mask of 0, will do for a value by row that is the same in all of a tile's rows.
    bool can_repeat_element() const { return variation == Variation::by_row && !is_chunked; }

    /// Whether one row, with a pitch of 0, will do for a tile whose rows are all the same.
    bool can_repeat_row(const Extent& tile) const {
      return may_repeat_row && !is_dense && variation == Variation::by_element && tile.columns % chunk == 0;
    }
  };

  /// An operand, with its strides along the plane.
  struct View : Layout {
    int element_bytes = 0;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
    int64_t depth_stride = 0;
    int64_t lowest = 0;  ///< The least offset of an element, which is negative if a stride is.
  };

  struct Store {
    int operation = 0;
    int operand = 0;
    CopyKernel write = nullptr;
  };

  /// Whether its value always stays in an input's memory.
  bool is_view(const Operation& operation) const;
  /// Chooses the size of a tile, and gives each operation's value its offset.
  void allocate_scratch(const Problem& problem, const Options& options);

  Plane plane_;
  std::vector<Operation> operations_;
  std::vector<int> varying_operations_;
  int fixed_count_ = 0;      ///< So many of those, which come first, are fixed.
  std::vector<View> views_;  ///< Of the inputs, and then the outputs.
  std::vector<Store> stores_;
  // The slot of an operation of these kinds indexes its list.
  std::vector<AffineLoad> affine_loads_;
  std::vector<Blend> blends_;
  std::vector<RowChain> row_chains_;

  const Kernels* kernels_;
  int64_t gathered_rows_ = 0;
  bool is_bufferless_ = false;
  bool takes_depth_ = false;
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
  void run(const Dims& origin, Extent extent, std::span<const Strided> results = {}, int64_t depth = 1);

  /// The last tile's kept value.
  Rows kept() const { return rows_of(program_.kept_operation_); }

 private:
  using Operation = ExprProgram::Operation;

  void perform(const Operation& operation, TileValue& value);
  void call(const Operation& operation, const Extent& extent, TileValue& value) const;
  void broadcast(const Operation& operation, const Extent& extent, TileValue& value) const;
  void read(const Operation& operation, const Strided& memory, const Extent& extent, const Rows& out,
            TileValue& value) const;
  void read_planes(const Operation& operation, Strided from, const Extent& extent, Rows to) const;
  void write_index(const Operation& operation, const Extent& extent, TileValue& value) const;
  void load(const Operation& operation, const Extent& extent, const Rows& out) const;
  void load_runs(const Operation& operation, const Extent& extent, const Rows& to) const;
  void gather(const Operation& operation, const Extent& extent, const Rows& out) const;
  void blend(const Blend& blend, const Extent& extent, const Rows& out) const;
  void locate_tap(const Blend& blend, const Blend::Tap& given, Interval rows, int64_t* offsets, BlendTap& tap) const;
  void run_chain(const RowChain& chain, const Rows& out) const;
  void reduce(const Operation& operation, const Extent& extent, std::byte* out) const;
  const Extent& extent_of(Variation variation) const { return extents_[static_cast<int>(variation)]; }
  Rows rows_of(int operation) const;
  Strided corner_of(int operand) const;

  const ExprProgram& program_;
  const Arguments& arguments_;
  const Dims* origin_ = nullptr;
  std::span<const Strided> results_;
  Depth depth_;
  std::uintptr_t next_indices_ = 0;  ///< Where the next tile probably reads indices. It is only prefetched.
  int64_t fixed_rows_ = 0;           ///< For which the fixed values were last computed, as is the next.
  Interval fixed_columns_;
  /// Of a value in the present tile, for each Variation. One that varies by row is held as a single row.
  std::array<Extent, 3> extents_{{{1, chunk}}};
  std::byte* scratch_;
  TileValue* values_;
  std::unique_ptr<Memory> heap_;
  alignas(cache_line) std::array<std::byte, ExprProgram::stack_bytes> stack_;
};

}  // namespace baton::cpu
