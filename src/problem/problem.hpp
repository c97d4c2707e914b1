// Problem: what to compute, and nothing about how or where.
//
// Whatever holds sizes is a template over their type. Back ends see only the aliases at the end of this file, whose
// sizes are numbers. Graphs use the same structs with symbolic sizes: see symbolic.hpp.
#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "core/layout.hpp"
#include "problem/expr.hpp"

namespace baton {

/// Wider alignment than this never changes a route, so it is not told apart.
inline constexpr int full_alignment = 16;

/// The most inputs and outputs, together, and the most scalars that a Problem has.
inline constexpr int max_operands = 16;
inline constexpr int max_scalars = 16;

/// A strided view without an address.
template <class Int>
struct BasicOperand : BasicLayout<Int> {
  DType dtype = DType::f32;
  int alignment = full_alignment;  ///< In bytes, of element 0. At least the element's size.
  bool constant = false;           ///< It holds the same values at every launch, and was written before any began.

  /// A constant that a graph with free axes reads at many shapes. So that it is held once, every route must read it in
  /// one format, which depends on the constant's own layout and not on the problem's other sizes.
  bool shared_by_shapes = false;
};

/// An argument of a core: `value` at each index of `shape`. Nearly always that is a plain read of one input.
template <class Int>
struct BasicSource {
  Expr value;
  BasicDims<Int> shape;

  DType dtype() const { return value.dtype(); }
};

/// No core: the outputs' Exprs are all there is.
struct Map {};

enum class Combine : std::uint8_t {
  sum,     ///< In the compute type; 0 over no elements.
  max,     ///< NaN if any element is. Only `sum` may have an empty range.
  min,     ///< NaN if any element is.
  argmax,  ///< The row-major position, as i64, of the first NaN or else the first greatest element.
};

struct Reduction {
  Combine combine = Combine::sum;
  Expr value;  ///< Over the problem's shape. It may use the results of the reductions before it.

  DType dtype() const { return combine == Combine::argmax ? DType::i64 : compute_type(value.dtype()); }
};

/// Reduces the last `axes` axes, once for each reduction in turn: result `j` is that of `reductions[j]`. An output has
/// the problem's shape (softmax), or that shape with 1 on the reduced axes (sum). An output of the reduced shape uses
/// no input and no index, only results, scalars and constants.
struct Reduce {
  int axes = 1;
  std::vector<Reduction> reductions;

  /// The elements in one row of a problem of this shape.
  template <class Int>
  Int row_length(const BasicDims<Int>& shape) const {
    return element_count(shape.slice(shape.size() - axes, shape.size()));
  }
};

/// Result 0 is the product of `a` [batch..., m, k] and `b` [batch..., k, n], over the shape [batch..., m, n]. The two
/// have one dtype, except that the two fp8 types may mix, and so may i8 and u8. It accumulates in their compute type.
template <class Int>
struct BasicMatmul {
  BasicSource<Int> a;
  BasicSource<Int> b;
};

/// Height, then width. Output position `p` covers positions `p * stride - pad_before + i * dilation` for `i < size`.
template <class Int>
struct BasicWindow {
  std::array<int64_t, 2> size{1, 1};
  std::array<int64_t, 2> stride{1, 1};
  std::array<int64_t, 2> dilation{1, 1};
  std::array<Int, 2> pad_before{0, 0};
  std::array<Int, 2> pad_after{0, 0};

  /// Whether each output pixel sees just the input pixel in its own place.
  bool is_one_to_one() const {
    const BasicWindow<Int> one;
    return size == one.size && stride == one.stride && pad_before == one.pad_before && pad_after == one.pad_after;
  }
};

/// Result 0 is the cross-correlation of `image` [n, h, w, c] with `filter` [o, r, s, c / groups], over the shape
/// [n, p, q, o]. Padding is zero. With `image_dilation` d, the image's pixel `i` stands at position `i * d`, and zeros
/// lie between. Dtypes and accumulation are as for Matmul.
template <class Int>
struct BasicConv {
  BasicSource<Int> image;
  BasicSource<Int> filter;
  BasicWindow<Int> window;
  std::array<int64_t, 2> image_dilation{1, 1};
  int64_t groups = 1;
};

enum class Pooling : std::uint8_t {
  max,                  ///< Over the pixels of the image that the window covers: NaN if any is, the lowest if none.
  average,              ///< Their sum over their count; 0 if there are none.
  average_with_padding  ///< Their sum over the count of positions in the image or its padding, but not past that.
};

/// Result 0 pools `image` [n, h, w, c] over the shape [n, p, q, c], in the image's compute type. The last window may
/// hang over the padding's end. Only `max` takes integers. The lowest floating value is minus infinity.
template <class Int>
struct BasicPool {
  BasicSource<Int> image;
  BasicWindow<Int> window;
  Pooling pooling = Pooling::max;
};

/// Result 0 is `softmax(score) @ value` over the shape [batch..., m, e]. `query` is [batch..., m, d], `key` is
/// [batch..., d, n] and `value` is [batch..., n, e], with n above 0. They have one floating dtype, to which the
/// softmax's weights may be rounded.
///
/// A route may skip a key that a mask hides: one whose mask is minus infinity, or is -65504 or lower in a row where
/// another key's mask is above -1000. So a hidden key or value that is not finite need not make its row NaN.
template <class Int>
struct BasicAttention {
  BasicSource<Int> query;
  BasicSource<Int> key;
  BasicSource<Int> value;
  /// Over `score_shape()`, where result 0 is `query @ key`. It holds the scale and the masks.
  Expr score;
  /// A row whose scores are all minus infinity gives zeros. Otherwise it gives NaN, as a softmax does.
  bool zeroes_masked_rows = true;
  /// Any row whose softmax is NaN gets weights of 0, as under `Where(IsNaN(p), 0, p)`. It implies the above.
  bool zeroes_nan_rows = false;

  BasicDims<Int> score_shape() const {
    BasicDims<Int> shape = query.shape;
    shape.back() = key.shape.back();
    return shape;
  }
};

enum class Accumulation : std::uint8_t { sum, product, log_sum_exp };

/// Result 0 accumulates `values` along the last axis, in their compute type: its element `i` covers elements 0 to `i`.
/// `values` has the problem's shape, with at least two axes. Only floating values take `log_sum_exp`.
template <class Int>
struct BasicPrefixScan {
  BasicSource<Int> values;
  Accumulation accumulation = Accumulation::sum;
  bool exclusive = false;  ///< Element `i` itself is left out, so the first result is the identity.
  bool reverse = false;    ///< Element `i` covers elements from `i` to the last.
};

/// A stable argsort, or its start: top-k. Result 0, over the shape [batch..., k], holds as i64 the positions of the
/// first k of `keys` [batch..., n] in sorted order. There is at least one batch axis. NaN is the greatest key, and -0
/// equals 0.
template <class Int>
struct BasicSort {
  BasicSource<Int> keys;
  bool descending = false;
};

enum class ScatterReduction : std::uint8_t { replace, add, multiply, max, min };

/// Result 0 is `data`, which has the problem's shape, after each update in turn has been applied to it, so the last one
/// wins and sums have one order. Taken in row-major order, `data` and `updates` are matrices of `slice_length` columns
/// and one compute type. For each row of `updates`, `rows` holds as i64 the row of `data` that it goes to. One that is
/// out of range is ignored. Every source has at least one axis.
///
/// A Scatter is *in place* if its plain output overwrites the plain, row-major input that `data` reads. Its updates
/// then replace rows, and no two go to the same one. A route need touch no other row.
template <class Int>
struct BasicScatter {
  BasicSource<Int> data;
  BasicSource<Int> rows;
  BasicSource<Int> updates;
  Int slice_length = 1;
  ScatterReduction reduction = ScatterReduction::replace;
};

/// The loop of an RNN, over the shape [states, directions, steps, batch, units]. Result 0 holds every state after every
/// step, in the weights' floating compute type. A step multiplies state 0 by each gate's matrix, and then evaluates
/// `cell`. The product of the inputs, for all steps at once, is a Matmul of its own that the cell reads.
template <class Int>
struct BasicRecurrence {
  BasicSource<Int> weights;               ///< [directions, gates, units, units], where the last axis is summed.
  std::vector<BasicSource<Int>> initial;  ///< For each state, [directions, batch, units].

  /// Each state's new value, over `cell_shape`. The results are the gates' products, and then the old states.
  std::vector<Expr> cell;
  int forward_directions = 1;  ///< The directions from this number on run from the last step to the first.

  static BasicDims<Int> cell_shape(const BasicDims<Int>& shape) { return shape.slice(1, shape.size()); }
};

template <class Int>
struct BasicOutput {
  Expr value;  ///< Over the problem's shape. Its compute type is the operand's, and the store rounds or wraps it.
  BasicOperand<Int> operand;

  /// The input whose very elements this output replaces, or -1. That input is only `read` by the outputs' Exprs, and
  /// only a Map, Matmul or Conv has one. Or else it is a Scatter's `data`: see there. In no other way does an output
  /// overlap an input, another output or itself.
  int overwrites = -1;
};

/// Two problems fused, of which the follower consumes the leader's result. That intermediate tensor is called the link.
/// A back end may use one kernel or several. The problem's shape and outputs are the follower's. Only a graph pass
/// makes a Chain, and chain.hpp splits one again. The pairs are:
///
/// - a Matmul and a Reduce of its rows, such as a layer norm;
/// - a Conv and a Pool;
/// - a Reduce of rows, such as a norm, as the prologue that gives a Matmul its `a`;
/// - a Map, such as a rotary embedding, as the prologue that gives an Attention its queries.
template <class Int>
struct BasicChain {
  /// The follower's Exprs read the link, rounded as if it had been stored, as the result with this number.
  static constexpr int link_slot = -1;

  std::variant<BasicMatmul<Int>, BasicConv<Int>, Reduce, Map> leader;
  BasicOutput<Int> link;  ///< The leader's one output, row-major. It need not be written to memory.
  std::variant<Reduce, BasicPool<Int>, BasicMatmul<Int>, BasicAttention<Int>> follower;
  BasicLayout<Int> seen;    ///< The follower's view of the link. Only an Attention's differs from the leader's.
  bool keeps_link = false;  ///< The link is also stored, as the last output. Only with a Reduce.

  bool has_prologue() const { return std::holds_alternative<Reduce>(leader) || std::holds_alternative<Map>(leader); }
};

template <class Int>
using BasicKind =
    std::variant<Map, Reduce, BasicMatmul<Int>, BasicConv<Int>, BasicPool<Int>, BasicAttention<Int>, BasicChain<Int>,
                 BasicPrefixScan<Int>, BasicSort<Int>, BasicScatter<Int>, BasicRecurrence<Int>>;

/// Each input is accessed in one of two ways. Either it is `read` in one index space (the problem's, one source's,
/// the scores' or the cell's) and has that shape, or it is accessed by `load` and has any shape. It is never both,
/// because merging or swapping axes changes the layout of an input that is read, which would break a load's indices.
template <class Int>
struct BasicProblem {
  BasicKind<Int> kind;
  BasicDims<Int> shape;  ///< The index space of the outputs' Exprs and of reductions.
  std::vector<BasicOperand<Int>> inputs;
  std::vector<BasicOutput<Int>> outputs;

  /// Anything but f32 lets a product round f32 sources to tf32, and bf16 also lets it round them to bf16.
  Precision precision = Precision::f32;

  /// Lets a Matmul whose `b` is block-quantised round each block of a row of `a` to 127 steps of its largest magnitude.
  bool may_quantise_a = false;

  template <class Core>
  const Core* as() const {
    return std::get_if<Core>(&kind);
  }
};

using Operand = BasicOperand<int64_t>;
using Source = BasicSource<int64_t>;
using Matmul = BasicMatmul<int64_t>;
using Window = BasicWindow<int64_t>;
using Conv = BasicConv<int64_t>;
using Pool = BasicPool<int64_t>;
using Attention = BasicAttention<int64_t>;
using PrefixScan = BasicPrefixScan<int64_t>;
using Sort = BasicSort<int64_t>;
using Scatter = BasicScatter<int64_t>;
using Recurrence = BasicRecurrence<int64_t>;
using Output = BasicOutput<int64_t>;
using Chain = BasicChain<int64_t>;
using Kind = BasicKind<int64_t>;
using Problem = BasicProblem<int64_t>;

/// The core's sources in order: none for Map, Reduce and Chain.
template <class Int>
std::vector<const BasicSource<Int>*> sources_of(const BasicProblem<Int>& problem);
template <class Int>
std::vector<BasicSource<Int>*> sources_of(BasicProblem<Int>& problem);

/// The input that `source` reads as it is, or nothing if it computes something.
template <class Int>
std::optional<int> plain_input(const BasicSource<Int>& source) {
  return source.value.op() == Op::read ? std::optional{source.value.slot()} : std::nullopt;
}

/// `operand` with another layout.
template <class Int>
BasicOperand<Int> viewed(BasicOperand<Int> operand, const BasicLayout<Int>& layout) {
  operand.shape = layout.shape;
  operand.strides = layout.strides;
  return operand;
}

/// `operand` with its axes picked by `axes`, where -1 gives a new axis of extent 1.
template <class Int>
BasicOperand<Int> with_axes(const BasicOperand<Int>& operand, const Dims& axes) {
  BasicLayout<Int> layout;
  for (const int64_t axis : axes) {
    layout.shape.push_back(axis < 0 ? 1 : operand.shape[axis]);
    layout.strides.push_back(axis < 0 ? 0 : operand.strides[axis]);
  }
  return viewed(operand, layout);
}

/// Whether there is one output, and it is result 0 as it is.
template <class Int>
bool has_plain_output(const BasicProblem<Int>& problem);

/// The dtype of the core's result 0, which for a Chain is that of the half that multiplies. Not for a Map.
template <class Int>
DType result_type(const BasicProblem<Int>& problem);

template <class Int>
std::vector<Expr> output_values(const BasicProblem<Int>& problem);

/// The Exprs that have an index space of their own: the sources', the score and the cell.
template <class Int>
std::vector<Expr> inner_values(const BasicProblem<Int>& problem);

/// Every Expr of the problem: the kind's, and then the outputs'.
template <class Int>
std::vector<Expr> all_values(const BasicProblem<Int>& problem);
template <class Int>
void rewrite_values(BasicProblem<Int>& problem, const Replacer& replace);

/// How many scalar arguments a launch needs.
template <class Int>
int scalar_count(const BasicProblem<Int>& problem);

/// Such as "map", "matmul" or "scatter".
std::string_view kind_name(const Problem& problem);

/// The whole problem as text. Problems with equal keys are equal, so this is what caches hash and compare.
std::string key_of(const Problem& problem);

/// A short line for people, such as "matmul f16 128x1536x384".
std::string summary_of(const Problem& problem);

}  // namespace baton
