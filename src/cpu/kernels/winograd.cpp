// The transforms of Winograd's convolution F(2×2, 3×3), with a channel or a filter in each lane, and its error check.
// routes/winograd.cpp explains the algorithm and the check.
//
// Along one axis, with pixels d0..d3 and taps g0..g2, the four products are
//   m0 = (d0 - d2) g0,   m1 = (d1 + d2)(g0 + g1 + g2),   m2 = (d2 - d1)(g0 - g1 + g2),   m3 = (d1 - d3) g2,
// and the two outputs are m0 + (m1 + m2) / 2 and (m1 - m2) / 2 - m3. Each transform applies that along both axes.
#include "cpu/kernels/accumulators.hpp"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::BATON_ISA {
namespace {

using Floats = Vector<float>;

constexpr int floor_plane = Winograd::floor_plane;
constexpr int peak_plane = Winograd::peak_plane;

/// The square of a magnitude, raised so that the product of two such squares can't underflow. Zero stays zero.
HWY_INLINE Floats safe_square(Floats magnitude) {
  const Floats raised = hn::IfThenZeroElse(hn::Eq(magnitude, splat(0.0F)), hn::Max(magnitude, splat(0x1p-31F)));
  return hn::Mul(raised, raised);
}

template <class Edge>
HWY_INLINE void transform_pixels(const float* const* pixels, int64_t channel, Extent outputs, const Rows& to,
                                 int64_t ahead, Edge edge) {
  float* const first = as<float>(to.data) + channel;
  const int64_t pitch = to.pitch;
  Floats across[4][4];
  Floats triples[4][2];  // The sums of the magnitudes under the left and the right window, in each row.
  Floats peak = splat(0.0F);
  BATON_UNROLLED
  for (int row = 0; row < 4; ++row) {
    Floats d[4];
    BATON_UNROLLED
    for (int column = 0; column < 4; ++column) d[column] = edge.load(pixels[4 * row + column] + channel);
    prefetch_near(address_of(pixels[4 * row + 2] + channel) + ahead);
    prefetch_near(address_of(pixels[4 * row + 3] + channel) + ahead);
    across[row][0] = hn::Sub(d[0], d[2]);
    across[row][1] = hn::Add(d[1], d[2]);
    across[row][2] = hn::Sub(d[2], d[1]);
    across[row][3] = hn::Sub(d[1], d[3]);
    BATON_UNROLLED
    for (Floats& pixel : d) pixel = hn::Abs(pixel);
    peak = hn::Max(peak, hn::Max(hn::Max(d[0], d[1]), hn::Max(d[2], d[3])));
    const Floats middle = hn::Add(d[1], d[2]);
    triples[row][0] = hn::Add(middle, d[0]);
    triples[row][1] = outputs.columns == 1 ? triples[row][0] : hn::Add(middle, d[3]);
  }
  const Full<float> full;
  BATON_UNROLLED
  for (int column = 0; column < 4; ++column) {
    full.store(hn::Sub(across[0][column], across[2][column]), first + column * pitch);
    full.store(hn::Add(across[1][column], across[2][column]), first + (4 + column) * pitch);
    full.store(hn::Sub(across[2][column], across[1][column]), first + (8 + column) * pitch);
    full.store(hn::Sub(across[1][column], across[3][column]), first + (12 + column) * pitch);
  }
  Floats lightest[2];
  BATON_UNROLLED
  for (int side = 0; side < 2; ++side) {
    const Floats outer = outputs.rows == 1 ? triples[0][side] : hn::Min(triples[0][side], triples[3][side]);
    lightest[side] = hn::Add(hn::Add(triples[1][side], triples[2][side]), outer);
  }
  full.store(hn::Min(lightest[0], lightest[1]), first + floor_plane * pitch);
  full.store(safe_square(peak), first + peak_plane * pitch);
}

void transform_tile(const std::byte* const* table, int64_t table_stride, int64_t channels, Extent outputs,
                    const Rows& to) {
  const float* pixels[16];
  BATON_UNROLLED
  for (int pixel = 0; pixel < 16; ++pixel) pixels[pixel] = as<float>(table[pixel * table_stride]);
  // In a dense image, the tile after the next one starts four pixels further on.
  const int64_t ahead = 4 * channels * int64_t{sizeof(float)};
  int64_t channel = 0;
  for (; channel + lanes<float> <= channels; channel += lanes<float>) {
    transform_pixels(pixels, channel, outputs, to, ahead, Full<float>{});
  }
  if (channel < channels) transform_pixels(pixels, channel, outputs, to, ahead, Tail<float>{channels - channel});
}

/// The nine taps of one channel, for a vector of filters.
struct Taps {
  Floats values[9];
  Floats smallest;  ///< In magnitude, as is the next.
  Floats largest;

  template <class Edge>
  HWY_INLINE Taps(const WinogradFilters& filters, int64_t channel, int64_t column, Edge edge) {
    const float* const first = element<float>(filters.taps, channel, column);
    BATON_UNROLLED
    for (int tap = 0; tap < 9; ++tap) {
      values[tap] = edge.load(first + tap * filters.tap_stride);
      const Floats magnitude = hn::Abs(values[tap]);
      smallest = tap == 0 ? magnitude : hn::Min(smallest, magnitude);
      largest = tap == 0 ? magnitude : hn::Max(largest, magnitude);
    }
  }
};

HWY_INLINE void transform_three(Floats g0, Floats g1, Floats g2, Floats* to) {
  const Floats outer = hn::Add(g0, g2);
  to[0] = g0;
  to[1] = hn::Add(outer, g1);
  to[2] = hn::Sub(outer, g1);
  to[3] = g2;
}

HWY_INLINE void transform_taps(const Taps& taps, Floats scale, float* to, int64_t plane_stride) {
  const Full<float> full;
  Floats across[3][4];
  BATON_UNROLLED
  for (int row = 0; row < 3; ++row) {
    transform_three(taps.values[3 * row], taps.values[3 * row + 1], taps.values[3 * row + 2], across[row]);
  }
  BATON_UNROLLED
  for (int column = 0; column < 4; ++column) {
    Floats down[4];
    transform_three(across[0][column], across[1][column], across[2][column], down);
    BATON_UNROLLED
    for (int row = 0; row < 4; ++row) full.store(down[row], to + (4 * row + column) * plane_stride);
  }
  full.store(hn::Mul(taps.smallest, scale), to + floor_plane * plane_stride);
  full.store(safe_square(hn::Mul(taps.largest, scale)), to + peak_plane * plane_stride);
}

void transform_filters(const WinogradFilters& given, const float* scales, std::byte* to, int64_t plane_stride) {
  const WinogradFilters filters = given;  // A local copy, which the stores can't alias.
  const auto [channels, columns] = filters.extent;
  const Full<float> full;
  for (int64_t channel = 0; channel < channels; ++channel) {
    float* const row = as<float>(to) + channel * filters.taps.pitch;
    int64_t column = 0;
    for (; column + lanes<float> <= columns; column += lanes<float>) {
      transform_taps({filters, channel, column, full}, full.load(scales + column), row + column, plane_stride);
    }
    if (column == columns) continue;
    transform_taps({filters, channel, column, Tail<float>{columns - column}}, full.load(scales + column), row + column,
                   plane_stride);
  }
}

/// The value of the lowest bit that is set in a magnitude's significand, or infinity for 0.
HWY_INLINE Floats lowest_bit(Floats magnitude) {
  const auto bits = hn::BitCast(Tag<std::int32_t>{}, magnitude);
  const auto is_power_of_two = hn::RebindMask(Tag<float>{}, hn::Eq(hn::ShiftLeft<9>(bits), splat(0)));
  const Floats without = hn::BitCast(Tag<float>{}, hn::And(bits, hn::Sub(bits, splat(1))));
  return hn::IfThenElse(hn::Eq(magnitude, splat(0.0F)), splat(std::numeric_limits<float>::infinity()),
                        hn::IfThenElse(is_power_of_two, magnitude, hn::Sub(magnitude, without)));
}

/// `screen_filters` for one vector of filters.
HWY_INLINE bool screen_vector(const WinogradFilters& filters, int64_t column, float* scales) {
  constexpr int sampled_channels = 16;
  const Tag<float> d;
  const Tail<float> edge{std::min<int64_t>(lanes<float>, filters.extent.columns - column)};
  const Floats zero = splat(0.0F);
  const Floats one = splat(1.0F);

  Floats peak = zero;
  Floats with_zero_tap = zero;
  for (int channel = 0; channel < sampled_channels; ++channel) {
    const Taps taps{filters, channel, column, edge};
    peak = hn::Max(peak, taps.largest);
    const auto has_zero_tap = hn::And(hn::Eq(taps.smallest, zero), hn::Gt(taps.largest, zero));
    with_zero_tap = hn::Add(with_zero_tap, hn::IfThenElseZero(has_zero_tap, one));
  }
  Full<float>{}.store(hn::IfThenElse(hn::Gt(peak, zero), hn::Div(one, hn::Max(peak, splat(0x1p-120F))), one),
                      scales + column);
  if (!hn::AllTrue(d, hn::Lt(with_zero_tap, splat<float>(sampled_channels - 2)))) return false;

  // A filter counts exactly if its weights are multiples of a power of two, and their magnitudes add up to at most
  // 2²⁴ of it. The first channel nearly always shows that a trained filter does not.
  Floats total = zero;
  Floats unit = splat(std::numeric_limits<float>::infinity());
  auto is_exact = first_lanes(d, edge.count);
  for (int64_t channel = 0; channel < filters.extent.rows && !hn::AllFalse(d, is_exact); ++channel) {
    const Taps taps{filters, channel, column, edge};
    BATON_UNROLLED
    for (const Floats& weight : taps.values) {
      total = hn::Add(total, hn::Abs(weight));
      unit = hn::Min(unit, lowest_bit(hn::Abs(weight)));
    }
    is_exact = hn::And(is_exact, hn::Le(total, hn::Mul(unit, splat(0x1p24F))));
  }
  return hn::AllFalse(d, hn::And(is_exact, hn::Gt(total, zero)));
}

bool screen_filters(const WinogradFilters& filters, float* scales) {
  for (int64_t column = 0; column < filters.extent.columns; column += lanes<float>) {
    if (!screen_vector(filters, column, scales)) return false;
  }
  return true;
}

/// The two outputs of the four sums along one axis.
HWY_INLINE void transform_four(const Floats* m, Floats* to) {
  to[0] = hn::MulAdd(hn::Add(m[1], m[2]), splat(0.5F), m[0]);
  to[1] = hn::MulSub(hn::Sub(m[1], m[2]), splat(0.5F), m[3]);
}

/// Adds up four squares, where those of the sums that `transform_four` halves count a quarter.
HWY_INLINE Floats weighted_squares(const Floats* squares) {
  return hn::MulAdd(hn::Add(squares[1], squares[2]), splat(0.25F), hn::Add(squares[0], squares[3]));
}

bool transform_sums(const Rows& sums, int64_t columns, const float* scales, Extent outputs, float roundings) {
  // Each addition errs by about 0.42·u of its result. A channel's products, taken over an output's nine positions, are
  // at most about 4 times its peak. So four standard deviations of the error are 6.7·u·√(additions·peak), and must stay
  // below the bound's 24·u·√channels·floor. Squared, that gives the first weight. The second is for partial sums that
  // grow steadily toward the finished sum. It allows for channels so alike that their additions all round the same way.
  const float peak_weight = 0.08F * roundings;
  const float sum_weight = 0.008F * roundings;
  const int64_t pitch = sums.pitch;
  bool is_accurate = true;
  for (int64_t column = 0; column < columns; column += lanes<float>) {
    const Tail<float> edge{std::min<int64_t>(lanes<float>, columns - column)};
    float* const first = as<float>(sums.data) + column;
    const Floats scale = Full<float>{}.load(scales + column);
    Floats across[2][4];
    Floats row_squares[4];
    BATON_UNROLLED
    for (int row = 0; row < 4; ++row) {
      Floats m[4];
      Floats squares[4];
      BATON_UNROLLED
      for (int place = 0; place < 4; ++place) {
        m[place] = edge.load(first + (4 * row + place) * pitch);
        const Floats scaled = hn::Mul(m[place], scale);
        squares[place] = hn::Mul(scaled, scaled);
      }
      Floats pair[2];
      transform_four(m, pair);
      across[0][row] = pair[0];
      across[1][row] = pair[1];
      row_squares[row] = weighted_squares(squares);
    }
    const Floats floor = edge.load(first + floor_plane * pitch);
    const Floats needed = hn::MulAdd(edge.load(first + peak_plane * pitch), splat(peak_weight),
                                     hn::Mul(weighted_squares(row_squares), splat(sum_weight)));

    Floats smallest = splat(std::numeric_limits<float>::max());
    BATON_UNROLLED
    for (int x = 0; x < 2; ++x) {
      Floats pixels[2];
      transform_four(across[x], pixels);
      BATON_UNROLLED
      for (int y = 0; y < 2; ++y) {
        Full<float>{}.store(pixels[y], first + (x * Winograd::planes / 2 + y) * pitch);
        if (x < outputs.columns && y < outputs.rows) smallest = hn::Min(smallest, hn::Abs(pixels[y]));
      }
    }
    // An output's own magnitude is a lower bound on Σ|w||x| too. The subtraction fails wherever `needed` is not finite.
    const Floats known = hn::Max(floor, hn::Mul(smallest, scale));
    is_accurate &= hn::AllTrue(Tag<float>{}, hn::Ge(hn::Sub(hn::Mul(known, known), needed), splat(0.0F)));
  }
  return is_accurate;
}

template <int width, class Edge>
HWY_INLINE void apply_to_vectors(const Rows& sums, int64_t row, int64_t left, const PostOps& post_ops, Edge edge) {
  Accumulators<float, 1, width, Edge> tile{0, edge};
  BATON_UNROLLED
  for (int vector = 0; vector < width; ++vector) {
    tile.sums[0][vector] = tile.load(element<float>(sums, row, left), vector);
    prefetch_near(address_of(element<float>(post_ops.out, row, left) + vector * lanes<float>) +
                  12 * post_ops.out.pitch * sizeof(float));
  }
  tile.apply(post_ops, row, left);
}

void apply_post_ops(const Rows& sums, Extent extent, const PostOps& post_ops) {
  constexpr int64_t panel_columns = panel_vectors * lanes<float>;
  for (int64_t row = 0; row < extent.rows; ++row) {
    int64_t left = 0;
    for (; left + panel_columns <= extent.columns; left += panel_columns) {
      apply_to_vectors<panel_vectors>(sums, row, left, post_ops, Full<float>{});
    }
    for (; left < extent.columns; left += lanes<float>) {
      apply_to_vectors<1>(sums, row, left, post_ops,
                          Tail<float>{std::min<int64_t>(lanes<float>, extent.columns - left)});
    }
  }
}

}  // namespace

Winograd winograd() { return {screen_filters, transform_filters, transform_tile, transform_sums, apply_post_ops}; }

}  // namespace baton::cpu::BATON_ISA
HWY_AFTER_NAMESPACE();
