// The transforms of Winograd's convolution F(m×m, 3×3), with a channel in each lane. Each is L·X·Lᵀ for a small matrix
// L, which the Cook-Toom construction gives from m + 1 points and infinity.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

template <int rows, int columns>
using Matrix = std::array<std::array<float, columns>, rows>;

template <int m>
struct CookToom {
  static constexpr int side = m + 2;

  Matrix<side, side> image{};
  Matrix<side, 3> filter{};
  Matrix<m, side> output{};

  constexpr CookToom() {
    // For m = 4, these lose about half as many bits as the usual ±1 and ±2, and they too are exact in binary.
    constexpr std::array points =
        m == 2 ? std::array{0.0, 1.0, -1.0, 0.0, 0.0} : std::array{0.0, 0.625, -0.625, 1.5, -1.5};
    for (int own = 0; own < side; ++own) {
      // The coefficients of the product of (x - point) over the other points.
      image[own][0] = 1;
      double at_own = 1;
      for (int other = 0; other < side - 1; ++other) {
        if (other == own) continue;
        for (int power = side - 1; power >= 0; --power) {
          image[own][power] = (power > 0 ? image[own][power - 1] : 0) - points[other] * image[own][power];
        }
        if (own < side - 1) at_own *= points[own] - points[other];
      }
      double power = 1;
      for (int exponent = 0; own < side - 1 && exponent < std::max(m, 3); ++exponent, power *= points[own]) {
        if (exponent < 3) filter[own][exponent] = power / at_own;
        if (exponent < m) output[exponent][own] = power;
      }
    }
    filter[side - 1][2] = 1;
    output[m - 1][side - 1] = 1;
  }
};

/// The weights are constants by the time that this is compiled, so the zeros and the last 1 cost nothing.
template <std::size_t size>
HWY_INLINE Vector<float> weighted(const std::array<float, size>& weights, const Vector<float>* terms) {
  Vector<float> sum = splat(0.0F);
  bool is_empty = true;
  BATON_UNROLLED
  for (int term = size - 1; term >= 0; --term) {
    if (weights[term] == 0) continue;
    if (is_empty) {
      sum = weights[term] == 1 ? terms[term] : hn::Mul(terms[term], splat(weights[term]));
    } else {
      sum = weights[term] == 1 ? hn::Add(sum, terms[term]) : hn::MulAdd(terms[term], splat(weights[term]), sum);
    }
    is_empty = false;
  }
  return sum;
}

/// Returns whether every result is finite.
template <auto matrix, class Edge>
HWY_INLINE bool transform_lanes(const Transformation& square, int64_t channel, Edge edge) {
  constexpr int out = matrix.size();
  constexpr int in = matrix[0].size();
  Vector<float> half[out][in];
  BATON_NOT_UNROLLED
  for (int column = 0; column < in; ++column) {
    Vector<float> terms[in];
    BATON_UNROLLED
    for (int row = 0; row < in; ++row) {
      terms[row] = edge.load(as<float>(square.from[(row * in + column) * square.from_stride]) + channel);
    }
    BATON_UNROLLED
    for (int row = 0; row < out; ++row) half[row][column] = weighted(matrix[row], terms);
  }
  Vector<float> total = splat(0.0F);
  float* to = as<float>(square.to.data) + channel;
  const int64_t row_stride = square.to.row_stride;
  const int64_t column_stride = square.to.column_stride;
  BATON_NOT_UNROLLED
  for (int row = 0; row < out; ++row, to += row_stride) {
    Vector<float> line = splat(0.0F);
    BATON_UNROLLED
    for (int column = 0; column < out; ++column) {
      const Vector<float> value = weighted(matrix[column], half[row]);
      if (out < in) line = hn::Add(line, value);
      edge.store(value, to + column * column_stride);
    }
    total = hn::Add(total, line);
  }
  return out >= in || hn::AllTrue(Tag<float>{}, hn::IsFinite(total));
}

template <auto matrix>
bool transform_square(const Transformation& square) {
  bool is_finite = true;
  for (int64_t channel = 0; channel < square.channels; channel += lanes<float>) {
    const Tail<float> edge{std::min<int64_t>(lanes<float>, square.channels - channel)};
    is_finite &= transform_lanes<matrix>(square, channel, edge);
  }
  return is_finite;
}

void finish_rows(const Rows& sums, Extent extent, const PostOps& post_ops) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const auto finish_tile = [&]<int width, class Edge>(Accumulators<float, 1, width, Edge> tile, int64_t left)
                                 HWY_ATTR {
                                   BATON_UNROLLED
                                   for (int vector = 0; vector < width; ++vector)
                                     tile.sums[0][vector] = tile.load(element<float>(sums, row, left), vector);
                                   tile.apply(post_ops, row, left);
                                 };
    int64_t left = 0;
    for (; left + panel_vectors * lanes<float> <= extent.columns; left += panel_vectors * lanes<float>) {
      finish_tile(Accumulators<float, 1, panel_vectors, Full<float>>{0, {}}, left);
    }
    for (; left < extent.columns; left += lanes<float>) {
      finish_tile(Accumulators<float, 1, 1, Tail<float>>{0, {std::min<int64_t>(lanes<float>, extent.columns - left)}},
                  left);
    }
  }
}

template <int m>
constexpr CookToom<m> matrices;

template <int m>
constexpr Winograd transforms{transform_square<matrices<m>.image>, transform_square<matrices<m>.filter>,
                              transform_square<matrices<m>.output>, finish_rows};

}  // namespace

Winograd winograd(int m) { return m == 2 ? transforms<2> : transforms<4>; }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
