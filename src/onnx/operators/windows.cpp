// The rarer operators on sliding windows, each composed of a gather or a scatter.
#include "onnx/operators/windows.hpp"

#include "core/text.hpp"
#include "onnx/operators/grids.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/ordering.hpp"
#include "problem/lower/product.hpp"
#include "problem/lower/sampling.hpp"

namespace baton::onnx {
namespace {

/// The node's `strides`, `dilations` and `pads`, for any number of axes.
class WindowAxes {
 public:
  WindowAxes(const Call& call, int axes)
      : strides_(list(call, "strides", axes, 1)),
        dilations_(list(call, "dilations", axes, 1)),
        pads_(list(call, "pads", 2 * axes, 0)) {}

  int64_t stride(int axis) const { return strides_[axis]; }
  int64_t dilation(int axis) const { return dilations_[axis]; }
  int64_t pad_before(int axis) const { return pads_[axis]; }
  bool has_padding() const { return std::ranges::max(pads_) > 0; }
  int64_t padding(int axis) const { return pads_[axis] + pads_[axis + strides_.size()]; }

  SymInt window_count(int axis, SymInt extent, SymInt size) const {
    const SymInt room = extent + padding(axis) - checked_multiply(size - 1, dilations_[axis]) - 1;
    if (size < 1 || room < 0) fail("a window of size {} does not fit an axis of {}", size, extent);
    return (room / strides_[axis]) + 1;
  }

  /// Where tap `tap` of window `window` lies in the image.
  Expr position(int axis, const Expr& window, const Expr& tap) const {
    return (window * strides_[axis]) + (tap * dilations_[axis]) - pads_[axis];
  }

 private:
  /// `least` is also the default.
  static std::vector<int64_t> list(const Call& call, std::string_view name, int count, int64_t least) {
    const std::vector<int64_t> values = call.integers(name).value_or(std::vector(count, least));
    const auto is_allowed = [&](int64_t value) { return value >= least && value <= limits::window; };
    if (std::ssize(values) != count || !std::ranges::all_of(values, is_allowed))
      fail("{} is ({}), but needs {} values from {} to {}", name, joined(values), count, least, limits::window);
    return values;
  }

  std::vector<int64_t> strides_;
  std::vector<int64_t> dilations_;
  std::vector<int64_t> pads_;
};

Value zeros_like(const Call& call, const Value& value, const SymDims& shape) {
  return call.broadcast(call.number(0, value.dtype), shape);
}

Values max_unpool(const Call& call) {
  const Value& x = call.input(0);
  const std::vector<int64_t> kernel = call.integers("kernel_shape").value_or(std::vector<int64_t>{});
  if (std::ssize(kernel) != x.rank() - 2 || call.input(1).shape != x.shape)
    fail("X is {}, the indices are {} and kernel_shape is ({})", x.shape, call.input(1).shape, joined(kernel));
  const WindowAxes window{call, x.rank() - 2};
  SymDims shape = x.shape;
  for (int axis = 0; axis < x.rank() - 2; ++axis)
    shape[axis + 2] =
        checked_add(checked_multiply(x.shape[axis + 2] - 1, window.stride(axis)) - window.padding(axis), kernel[axis]);
  if (call.has_input(2)) shape = SymDims{call.known_sizes(2)};
  const Value flat =
      call.apply("scatter", lower::ScatterSlices{}, {zeros_like(call, x, {element_count(shape)}), x, call.input(1)});
  return {call.reshape(flat, shape)};
}

/// How many taps can reach one pixel, along each axis. Nothing if they are too many to unroll, or if an axis has gaps
/// between its windows, or both a stride and a dilation.
std::optional<Dims> overlapping_taps(const WindowAxes& window, const SymDims& block) {
  constexpr int64_t most_terms = 64;
  Dims terms;
  for (int axis = 0; axis < block.size(); ++axis) {
    const std::optional<int64_t> taps = block[axis].fixed();
    if (!taps || window.stride(axis) > *taps || (window.stride(axis) > 1 && window.dilation(axis) > 1))
      return std::nullopt;
    terms.push_back(ceil_div(*taps, window.stride(axis)));
    if (terms.back() > most_terms || element_count(terms) > most_terms) return std::nullopt;
  }
  return terms;
}

/// `columns` is [planes, taps..., windows...]. In polyphase form, position `step * stride + phase` of the padded image
/// takes tap `term * stride + phase` of window `step - term * dilation`, so each term is a shifted copy.
Value gathered_sums(const Call& call, const Value& columns, const WindowAxes& window, const SymDims& image,
                    const Dims& terms) {
  const int axes = image.size();
  SymDims phased{columns.shape[0]};
  SymDims padded = phased;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.stride(axis);
    phased.push_back(stride == 1 ? image[axis] : (image[axis] + window.pad_before(axis) + stride - 1) / stride);
    padded.push_back(phased.back() * stride);
    phased.push_back(stride);
  }
  const auto first_kept = [&](int axis) { return window.stride(axis) == 1 ? 0 : window.pad_before(axis); };
  const auto lower = [&](SymOperands operands) {
    SymLowered lowered{.problem = {.shape = phased, .inputs = {operands[0]}}};
    std::optional<Expr> sum;
    for (int64_t number = 0; number < element_count(terms); ++number) {
      const Dims term = index_at(number, terms);
      std::vector<Expr> at(1 + (2 * axes), Expr::index(0));
      for (int axis = 0; axis < axes; ++axis) {
        const int64_t shift = window.pad_before(axis) - first_kept(axis) - (term[axis] * window.dilation(axis));
        at[1 + axis] = Expr::index(2 + (2 * axis)) + (term[axis] * window.stride(axis));
        at[1 + axes + axis] = Expr::index(1 + (2 * axis)) + shift;
      }
      const Expr value = Expr::load(0, columns.dtype, std::move(at));
      sum = sum ? *sum + value : value;
    }
    lowered.set_result(sum.value(), columns.dtype, phased, identity_axes(phased.size()), identity_axes(phased.size()));
    return lowered;
  };
  // Windows that abut and cover the image only need their taps moved beside them.
  Dims interleaved{0};
  for (int axis = 0; axis < axes; ++axis) {
    interleaved.push_back(1 + axes + axis);
    interleaved.push_back(1 + axis);
  }
  Value sums = call.permute(columns, interleaved);
  if (window.has_padding() || !known_equal(sums.shape, phased))
    sums = call.builder().apply("col2im", lower, std::array{columns});
  sums = call.reshape(sums, padded);
  for (int axis = 0; axis < axes; ++axis)
    sums = call.slice(sums, 1 + axis, first_kept(axis), image[axis] + first_kept(axis));
  return sums;
}

/// Adds each tap of each window to its pixel. A tap in the padding has an index out of range, and is ignored.
Value scattered_sums(const Call& call, const Value& columns, const WindowAxes& window, const SymDims& image) {
  const int axes = image.size();
  const SymDims taps_and_windows = columns.shape.slice(1, columns.rank());
  SymDims target = image;
  target.push_back(columns.shape[0]);
  Dims planes_last = trailing_axes(1, columns);
  planes_last.push_back(0);
  Values operands{zeros_like(call, columns, target), call.permute(columns, planes_last)};
  for (int axis = 0; axis < axes; ++axis) {
    const Values at{call.indices_along(taps_and_windows, axes + axis), call.indices_along(taps_and_windows, axis),
                    call.size_scalar(image[axis])};
    const Value pixels = call.formula("col2im", at, DType::i64, [&](Exprs in) {
      const Expr position = window.position(axis, in[0], in[1]);
      return select(expr::less(position, 0), in[2], position);
    });
    operands.push_back(call.broadcast(pixels, taps_and_windows));
  }
  const Value sums = call.apply("scatter", lower::Unchecked{lower::ScatterSlices{ScatterReduction::add}}, operands);
  return call.permute(call.reshape(sums, {element_count(image), target.back()}), {1, 0});
}

Values col2im(const Call& call) {
  const Value& x = call.input(0);
  const SymDims image{call.known_sizes(1)};
  const SymDims block{call.known_sizes(2)};
  const int axes = image.size();
  if (x.rank() != 3 || axes == 0 || block.size() != axes)
    fail("the input is {}, the image {} and the block {}", x.shape, image, block);
  const WindowAxes window{call, axes};
  SymDims taps_and_windows = block;
  for (int axis = 0; axis < axes; ++axis)
    taps_and_windows.push_back(window.window_count(axis, image[axis], block[axis]));

  const SymInt windows = element_count(taps_and_windows.slice(axes, 2 * axes));
  if (x.shape[2] != windows) fail("the input is {}, but the image has {} windows", x.shape, windows);

  const SymInt channels = x.shape[1] / element_count(block);
  taps_and_windows.insert(0, x.shape[0] * channels);
  const Value columns = call.reshape(x, taps_and_windows);
  const std::optional<Dims> terms = is_floating(x.dtype) ? overlapping_taps(window, block) : std::nullopt;
  SymDims shape = image;
  shape.insert(0, channels);
  shape.insert(0, x.shape[0]);
  return {call.reshape(
      terms ? gathered_sums(call, columns, window, image, *terms) : scattered_sums(call, columns, window, image),
      shape)};
}

/// Samples every tap of every window, as im2col does, and then takes one product for each group.
Values deform_conv(const Call& call) {
  const Value x = call.widen(call.input(0));
  const Value& w = call.input(1);
  if (x.rank() != 4 || w.rank() != 4) fail<Unsupported>("a window over {} axes", x.rank() - 2);
  const int64_t groups = call.integer("group", 1);
  const int64_t offset_groups = call.integer("offset_group", 1);
  if (groups < 1 || offset_groups < 1) fail("group is {} and offset_group is {}", groups, offset_groups);
  const WindowAxes window{call, 2};
  const SymInt images = x.shape[0] * offset_groups;
  const SymInt height = window.window_count(0, x.shape[2], w.shape[2]);
  const SymInt width = window.window_count(1, x.shape[3], w.shape[3]);
  const SymDims taps{images, w.shape[2], w.shape[3], height, width};
  const SymInt area = w.shape[2] * w.shape[3];
  const auto as_grid = [&](const Value& by_tap) {
    return call.permute(call.reshape(by_tap, {images, 1, area, height * width}), {0, 1, 3, 2});
  };

  for (const auto& [index, per_tap] : {std::pair{2, 2}, {4, 1}}) {
    const SymDims expected{x.shape[0], w.shape[2] * w.shape[3] * offset_groups * per_tap, height, width};
    if (call.has_input(index) && call.input(index).shape != expected)
      fail("input {} is {}, but must be {}", index, call.input(index).shape, expected);
  }
  const Value offsets = call.reshape(call.input(2), {images, w.shape[2], w.shape[3], 2, height, width});
  const Value parts = call.reshape(x, {images, x.shape[1] / offset_groups, x.shape[2], x.shape[3]});
  Values operands{ready_to_sample(call, parts, area * height * width)};
  for (const int axis : {0, 1}) {
    const Values at{call.select(offsets, 3, axis), call.indices_along(taps, 3 + axis),
                    call.indices_along(taps, 1 + axis)};
    const Value coordinates =
        call.formula("deform_conv", at, x.dtype, [&](Exprs in) { return window.position(axis, in[1], in[2]) + in[0]; });
    operands.push_back(as_grid(coordinates));
  }
  Value samples = call.apply("grid_sample", lower::GridSample{.is_in_pixels = true}, operands);
  if (call.has_input(4)) samples = call.map("multiply", {samples, as_grid(call.input(4))});

  // A row of the product is one pixel's taps, each with a group's channels.
  const auto [n, pixels, channels] = std::tuple{x.shape[0], height * width, w.shape[1]};
  const Value by_pixel =
      call.permute(call.reshape(samples, {n, offset_groups, parts.shape[1], pixels, area}), {0, 3, 4, 1, 2});
  const Value by_group = call.permute(call.reshape(by_pixel, {n, pixels, area, groups, channels}), {0, 3, 1, 2, 4});
  const Value filters =
      call.reshape(call.permute(call.widen(w), {0, 2, 3, 1}), {groups, w.shape[0] / groups, area * channels});
  const Value sums = call.apply("matmul", lower::Product{.transpose_b = true},
                                {call.reshape(by_group, {n, groups, pixels, area * channels}), filters});
  Value y = call.reshape(call.permute(sums, {0, 1, 3, 2}), {n, w.shape[0], height, width});
  if (call.has_input(3)) y = call.map("add", {y, call.reshape(call.input(3), {w.shape[0], 1, 1})});
  return {call.cast(y, call.input(0).dtype)};
}

constexpr auto window_table = std::to_array<Operator>({
    {"Col2Im", "dilations pads strides", col2im},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides", deform_conv},
    {"MaxUnpool", "kernel_shape pads strides", max_unpool},
});

}  // namespace

// The least row-major number among the window's pixels that equal the maximum. A small window is unrolled into a Map,
// since a Reduce of a few elements is mostly overhead.
Value positions_of_maxima(const Call& call, const lower::Pool2d& pool, const Value& image, const Value& maxima) {
  constexpr int64_t most_unrolled_taps = 49;
  const int64_t taps = pool.size.height * pool.size.width;
  const auto [top, bottom, left, right] = pool.padding;
  const bool stays_inside = is_zero(top) && is_zero(bottom) && is_zero(left) && is_zero(right) && !pool.ceil_mode;
  const auto lower = [&](SymOperands operands) {
    SymLowered lowered{.problem = {.shape = maxima.shape, .inputs = {operands[0]}}};
    Dims axes{0, 1, 2, 3};
    for (const int64_t size : {pool.size.height, pool.size.width}) {
      if (taps <= most_unrolled_taps) break;
      lowered.problem.shape.push_back(size);
      axes.push_back(-1);
    }
    const Expr height = lower::add_extent(lowered, image.shape[2]);
    const Expr width = lower::add_extent(lowered, image.shape[3]);
    const Expr first_y = (Expr::index(2) * pool.stride.height) - lower::add_size(lowered, top);
    const Expr first_x = (Expr::index(3) * pool.stride.width) - lower::add_size(lowered, left);
    const Expr maximum = add_broadcast_input(lowered.problem, with_axes(operands[1], axes), image.dtype);
    const auto position_or = [&](const Expr& down, const Expr& across, const Expr& otherwise) {
      const Expr y = first_y + (down * pool.dilation.height);
      const Expr x = first_x + (across * pool.dilation.width);
      const Expr pixel = Expr::load(0, image.dtype, {Expr::index(0), Expr::index(1), y, x});
      Expr is_found =
          expr::either(expr::equal(pixel, maximum), baton::call(Op::logical_not, {expr::equal(pixel, pixel)}));
      if (!stays_inside)
        is_found = expr::both(is_found, expr::both(expr::is_within(y, height), expr::is_within(x, width)));
      return select(is_found, (y * width) + x, otherwise);
    };
    Expr first = height * width;
    if (taps > most_unrolled_taps) {
      lowered.problem.kind = Reduce{2, {{Combine::min, position_or(Expr::index(4), Expr::index(5), first)}}};
      first = Expr::result(0, DType::i64);
    }
    for (int64_t tap = taps - 1; tap >= 0 && taps <= most_unrolled_taps; --tap)
      first =
          position_or(constant_like(first, tap / pool.size.width), constant_like(first, tap % pool.size.width), first);
    const Expr place = call.flag("storage_order") ? (expr::modulo(first, width) * height) + (first / width) : first;
    lowered.set_result(place, DType::i64, maxima.shape, memory_order(maxima), axes);
    return lowered;
  };
  const Value places = call.builder().apply("max_pool_indices", lower, std::array{image, maxima});
  const Value planes =
      call.reshape(call.count_to(image.shape[0] * image.shape[1]), {image.shape[0], image.shape[1], 1, 1});
  return call.map("add", {places, call.map("multiply", {planes, SymScalar{image.shape[2] * image.shape[3]}})});
}

std::span<const Operator> window_operators() { return window_table; }

}  // namespace baton::onnx
