#include "cuda/routes/separable.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

namespace baton::cuda {
namespace {

/// One term of a weighted sum.
struct Addend {
  Expr value;
  std::optional<Expr> weight;
};

/// Empty if the sum has more terms than any filter that the kernels take.
std::vector<Addend> addends_of(Expr sum) {
  constexpr std::size_t most_addends = 4;
  const auto addend_of = [](const Expr& term) {
    return term.op() == Op::multiply ? Addend{term.arguments()[0], term.arguments()[1]} : Addend{term};
  };
  std::vector<Addend> addends;
  for (; sum.op() == Op::add; sum = Expr{sum.arguments()[0]}) {
    if (addends.size() + 1 == most_addends) return {};
    addends.push_back(addend_of(sum.arguments()[1]));
  }
  addends.push_back(addend_of(sum));
  std::ranges::reverse(addends);
  return addends;
}

/// A bit for each axis of the Map along which some of `values` vary.
unsigned varying_axes(const Problem& map, std::span<const Expr> values) {
  unsigned axes = 0;
  for_each_node(values, [&](const Expr& node) {
    if (node.op() == Op::index) axes |= 1U << node.slot();
    for (int axis = 0; node.op() == Op::read && axis < map.shape.size(); ++axis)
      axes |= map.inputs[node.slot()].strides[axis] != 0 ? 1U << axis : 0;
  });
  return axes;
}

/// A sum of sums of loads, as a matrix. An inner sum is one row.
class LoadMatrix {
 public:
  static std::optional<LoadMatrix> of(const Expr& sum) {
    LoadMatrix matrix;
    for (const Addend& outer : addends_of(sum)) {
      const std::vector<Addend> row = addends_of(outer.value);
      if (row.empty() || (!matrix.loads_.empty() && row.size() != matrix.columns_)) return std::nullopt;
      matrix.columns_ = row.size();
      if (outer.weight) matrix.row_weights_.push_back(*outer.weight);
      for (const auto& [load, weight] : row) {
        if (load.op() != Op::load || (!matrix.loads_.empty() && load.slot() != matrix.input())) return std::nullopt;
        matrix.loads_.push_back(load);
        if (weight) matrix.weights_.push_back(*weight);
      }
    }
    if (matrix.loads_.empty() || !is_floating(matrix.loads_.front().dtype())) return std::nullopt;
    const bool is_weighted = matrix.row_weights_.size() == (matrix.rows() > 1 ? matrix.rows() : 0) &&
                             matrix.weights_.size() == (matrix.columns_ > 1 ? matrix.loads_.size() : 0);
    return is_weighted && matrix.varies_only_by_column(flatten(matrix.weights_).roots) ? std::optional{matrix}
                                                                                       : std::nullopt;
  }

  int input() const { return loads_.front().slot(); }
  std::size_t size() const { return loads_.size(); }

  /// Nothing if the loads' indices along that axis of the image differ both between rows and between columns.
  std::optional<AxisTaps> taps_along(int image_axis) const {
    std::vector<Expr> indices;
    indices.reserve(loads_.size());
    for (const Expr& load : loads_) indices.push_back(load.arguments()[image_axis]);
    const std::vector<int> numbers = flatten(indices).roots;
    const bool is_by_row = varies_only_by_row(numbers);
    const bool is_by_column = varies_only_by_column(numbers);
    if (is_by_row && is_by_column) return AxisTaps{image_axis, {indices.front()}};
    if (!is_by_row && !is_by_column) return std::nullopt;
    AxisTaps taps{image_axis};
    for (std::size_t i = 0; i < (is_by_row ? rows() : columns_); ++i) {
      taps.positions.push_back(indices[is_by_row ? i * columns_ : i]);
      taps.weights.push_back(is_by_row ? row_weights_[i] : weights_[i]);
    }
    return taps;
  }

  /// Whether `taps` are those of the rows.
  bool has_row_weights(const AxisTaps& taps) const {
    return !taps.weights.empty() && rows() > 1 && taps.weights.front().identity() == row_weights_.front().identity();
  }

 private:
  std::size_t rows() const { return loads_.size() / columns_; }

  bool varies_only_by_row(std::span<const int> numbers) const {
    return std::ranges::all_of(std::views::iota(0UL, numbers.size()),
                               [&](std::size_t i) { return numbers[i] == numbers[i - (i % columns_)]; });
  }
  bool varies_only_by_column(std::span<const int> numbers) const {
    return std::ranges::all_of(std::views::iota(0UL, numbers.size()),
                               [&](std::size_t i) { return numbers[i] == numbers[i % columns_]; });
  }

  std::vector<Expr> loads_;
  std::size_t columns_ = 1;
  std::vector<Expr> row_weights_;
  std::vector<Expr> weights_;  ///< Of each load within its row.
};

std::optional<Resampling> resampling_at(const Problem& map, const Expr& sum) {
  const std::optional<LoadMatrix> loads = LoadMatrix::of(sum);
  if (!loads || map.inputs[loads->input()].rank() != map.shape.size()) return std::nullopt;
  const Operand& image = map.inputs[loads->input()];
  Resampling found{sum, loads->input(), std::vector<AxisTaps>(map.shape.size())};
  std::size_t products = 1;
  int by_row = 0;
  for (int image_axis = 0; image_axis < image.rank(); ++image_axis) {
    std::optional<AxisTaps> taps = loads->taps_along(image_axis);
    if (!taps) return std::nullopt;
    const unsigned axes = varying_axes(map, taps->positions) | varying_axes(map, taps->weights);
    if (!std::has_single_bit(axes)) return std::nullopt;
    const int axis = std::countr_zero(axes);
    if (found.axes[axis].image_axis >= 0) return std::nullopt;
    taps->is_identity = taps->positions.size() == 1 && taps->positions.front().op() == Op::index &&
                        image.shape[image_axis] >= map.shape[axis];
    products *= taps->positions.size();
    by_row += loads->has_row_weights(*taps) ? 1 : 0;
    found.axes[axis] = *std::move(taps);
  }
  // The rows and the columns each belong to one axis.
  return products == loads->size() && by_row <= 1 && (by_row == 1 || loads->size() == 1) ? std::optional{found}
                                                                                         : std::nullopt;
}

}  // namespace

std::optional<Resampling> resampling_of(const Problem& map) {
  std::vector<Expr> nodes;
  for_each_node(output_values(map), [&](const Expr& node) {
    if ((node.op() == Op::add || node.op() == Op::load) && is_floating(node.dtype()) && contains(node, Op::load))
      nodes.push_back(node);
  });
  for (const Expr& node : std::views::reverse(nodes)) {
    if (std::optional<Resampling> found = resampling_at(map, node)) return found;
  }
  return std::nullopt;
}

}  // namespace baton::cuda
