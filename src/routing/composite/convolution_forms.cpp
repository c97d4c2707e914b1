#include "routing/composite/convolution_forms.hpp"

#include "core/arithmetic.hpp"
#include "problem/lower/indexing.hpp"
#include "problem/lower/overlap_add.hpp"
#include "problem/slots.hpp"
#include "routing/composite/staging.hpp"

namespace baton {
namespace {

using lower::ScatteredAxis;

/// With at most this many channels in a group, the products would take longer to store than to compute.
constexpr int64_t most_inlined_channels = 2;
/// 8-bit and 16-bit images with at most this many channels have kernels of their own, which gather a whole line of the
/// window.
constexpr int64_t most_stem_channels = 8;
constexpr int64_t widest_stem_window = 16;
/// im2col may make the image at most this many times as large, or else no larger than the result.
constexpr int64_t most_im2col_growth = 8;

/// The source's element at `indices`, which are Exprs of another index space.
Expr element_of(const Source& source, const std::vector<Expr>& indices) {
  return rewrite(source.value, [&](const Expr& node) -> std::optional<Expr> {
    if (node.op() == Op::index) return indices[node.slot()];
    if (node.op() == Op::read) return Expr::load(node.slot(), node.dtype(), indices);
    return std::nullopt;
  });
}

/// Such a source is 0 outside its input.
bool is_read_or_cast(const Source* source) {
  return plain_input(*source) || (source->value.op() == Op::cast && source->value.arguments()[0].op() == Op::read);
}

/// Rounds up to 16 bytes, or where that adds little, to a whole sector of 32.
int64_t padded_channels(int64_t channels, DType dtype) {
  const int64_t vector = full_alignment / size_of(dtype);
  return channels % vector == 0 ? channels : round_up(channels, channels > 8 * vector ? 2 * vector : vector);
}

/// A convolution as a scatter, with its taps in the order in which they land in the output. A Conv has them reversed.
struct ScatteredConv {
  explicit ScatteredConv(const Problem& problem)
      : conv(*problem.as<Conv>()),
        down(axis(0)),
        across(axis(1)),
        channels(conv.filter.shape.back()),
        filters(problem.shape.back() / conv.groups) {}

  ScatteredAxis axis(int number) const {
    return {conv.window.size[number], conv.image_dilation[number], conv.window.dilation[number]};
  }

  bool is_transposed() const { return conv.image_dilation != Conv{}.image_dilation; }

  /// An ordinary convolution multiplies the zeros of its padding too.
  Window multiplied_padding() const {
    return is_transposed() ? Window{}
                           : Window{.pad_before = conv.window.pad_before, .pad_after = conv.window.pad_after};
  }

  bool has_few_filters() const {
    constexpr int64_t most_filters = 4;
    constexpr int64_t least_channels = 16;
    constexpr int64_t most_products_for_a_channel = 4;
    return conv.groups == 1 && filters <= most_filters && channels >= least_channels && is_16_bit(conv.image.dtype()) &&
           down.taps * across.taps * filters <= most_products_for_a_channel * channels;
  }

  Expr weight(const Expr& filter, const Expr& row, const Expr& column, const Expr& channel) const {
    const auto reversed = [](const Expr& tap, int64_t taps) { return constant_like(tap, taps - 1) - tap; };
    return element_of(conv.filter, {filter, reversed(row, down.taps), reversed(column, across.taps), channel});
  }

  /// The sum of `term(along y, along x)` over the input pixels and taps that reach the output pixel.
  Expr sum_of(const auto& term) const {
    const auto contributions = [&](int number) {
      const int64_t reach = (conv.window.size[number] - 1) * conv.window.dilation[number];
      const int64_t skipped = conv.window.pad_before[number] - multiplied_padding().pad_before[number];
      return axis(number).contributions_to(Expr::index(number + 1) + (reach - skipped));
    };
    const std::vector<ScatteredAxis::Contribution> columns = contributions(1);
    std::optional<Expr> sum;
    for (const auto& y : contributions(0)) {
      for (const auto& x : columns) sum = sum ? *sum + term(y, x) : term(y, x);
    }
    return sum.value();
  }

  /// The output channel's group, and its place in that. Where either is trivial, the other stays a plain index, which
  /// lets kernels load vectors of channels.
  Expr group() const {
    if (conv.groups == 1) return Expr::constant(0, DType::i64);
    return filters == 1 ? Expr::index(3) : Expr::index(3) / filters;
  }
  Expr filter_in_group() const { return conv.groups == 1 ? Expr::index(3) : Expr::index(3) - (group() * filters); }

  Conv conv;
  ScatteredAxis down;
  ScatteredAxis across;
  int64_t channels;  ///< In a group, as are the filters.
  int64_t filters;
};

void multiply_in_place(Splitter& splitter, const ScatteredConv& scattered) {
  Problem& problem = splitter.subproblem().problem;
  const Conv& conv = scattered.conv;
  const auto [row, column, channel, filter] =
      std::array{Expr::index(0), Expr::index(1), Expr::index(2), Expr::index(3)};
  const Operand by_tap{
      row_major({scattered.down.taps, scattered.across.taps, scattered.channels, problem.shape.back()}),
      conv.filter.dtype()};
  // The weights are broadcast over the image, so that one which lies on no pixel loads as 0, as that pixel does.
  const Layout over_image = broadcast_to<int64_t>(by_tap, {conv.image.shape[1], conv.image.shape[2], by_tap.shape[0],
                                                           by_tap.shape[1], by_tap.shape[2], by_tap.shape[3]})
                                .value();
  const Expr weights =
      splitter.stage(scattered.weight(filter, row, column, channel), problem.inputs, by_tap, over_image);

  const Expr sums = scattered.sum_of([&](const auto& y, const auto& x) {
    const auto product = [&](int64_t member) {
      const Expr own = scattered.channels == 1 ? scattered.group() : (scattered.group() * scattered.channels) + member;
      return element_of(conv.image, {Expr::index(0), y.pixel, x.pixel, own}) *
             Expr::load(weights.slot(), weights.dtype(),
                        {y.pixel, x.pixel, y.tap, x.tap, Expr::constant(member, DType::i64), filter});
    };
    Expr sum = product(0);
    for (int64_t member = 1; member < scattered.channels; ++member) sum = sum + product(member);
    return sum;
  });
  problem.kind = Map{};
  rewrite_values(problem, result_as(sums));
}

void multiply_then_add(Splitter& splitter, const ScatteredConv& scattered) {
  Subproblem& core = splitter.subproblem();
  const Conv& conv = scattered.conv;
  const Dims& image = conv.image.shape;
  const Dims columns{conv.groups, scattered.down.taps, scattered.across.taps, scattered.filters};
  // Unused columns make each pixel's products a whole number of sectors, which kernels store fastest.
  const int64_t pitch = conv.groups == 1 ? round_up(element_count(columns), 8) : element_count(columns);
  const Window padding = scattered.multiplied_padding();
  const auto padded = [&](int axis) { return image[axis + 1] + padding.pad_before[axis] + padding.pad_after[axis]; };
  const Operand products{row_major({image[0], padded(0), padded(1), pitch}), result_type(core.problem)};
  const Location place = splitter.reserve(products);

  Subproblem adding = core;
  adding.problem.kind = Map{};
  Layout by_tap = row_major({image[0], padded(0), padded(1), columns[0], columns[1], columns[2], columns[3]});
  std::copy_n(products.strides.begin(), 3, by_tap.strides.begin());
  const int slot = adding.add(viewed(products, by_tap), place).slot();
  rewrite_values(adding.problem, result_as(scattered.sum_of([&](const auto& y, const auto& x) {
                   return Expr::load(slot, products.dtype,
                                     {Expr::index(0), y.pixel, x.pixel, scattered.group(), y.tap, x.tap,
                                      scattered.filter_in_group()});
                 })));
  adding.compact();
  splitter.append(adding);

  const auto digit = [&](int axis) {
    const Expr quotient = Expr::index(0) / row_major(columns).strides[axis];
    return call(Op::remainder, {quotient, constant_like(quotient, columns[axis])});
  };
  const Expr weight = scattered.weight((digit(0) * scattered.filters) + digit(3), digit(1), digit(2), Expr::index(3));
  const Operand staged{row_major({pitch, 1, 1, scattered.channels}), conv.filter.dtype()};
  const Source filter{splitter.stage(weight, core.problem.inputs, staged, staged), staged.shape};
  core.problem.kind = Conv{.image = conv.image, .filter = filter, .window = padding, .groups = conv.groups};
  core.problem.shape = products.shape;
  core.problem.outputs = {{Expr::result(0, products.dtype), products}};
  core.outputs = {place};
}

}  // namespace

bool rewrite_as_col2im(Splitter& splitter) {
  const ScatteredConv scattered{splitter.core()};
  const Conv& conv = scattered.conv;
  const int64_t terms = scattered.down.terms() * scattered.across.terms();
  if (!(scattered.is_transposed() || scattered.has_few_filters()) || conv.window.stride != Window{}.stride ||
      terms > ScatteredAxis::max_terms || element_count(conv.image.shape) == 0) {
    return false;
  }
  const bool is_inlined = scattered.channels <= most_inlined_channels && plain_input(conv.image);
  (is_inlined ? multiply_in_place : multiply_then_add)(splitter, scattered);
  splitter.subproblem().compact();
  return true;
}

bool has_few_filters(const Problem& problem) {
  const ScatteredConv scattered{problem};
  return !scattered.is_transposed() && scattered.has_few_filters();
}

bool rewrite_as_im2col(Splitter& splitter) {
  Subproblem& core = splitter.subproblem();
  Conv& conv = std::get<Conv>(core.problem.kind);
  const Window window = conv.window;
  const int64_t channels = conv.image.shape.back();
  const int64_t depth = window.size[1] * channels;
  const bool is_line = window.size[0] == 1 && window.stride[0] == 1 && window.pad_before[0] + window.pad_after[0] == 0;
  const bool is_compact = window.size[1] <= most_im2col_growth * window.stride[1] || depth <= core.problem.shape.back();
  const bool lacks_kernel = is_line && window.size[1] > widest_stem_window;
  if (!lacks_kernel || window.dilation[1] > 1 || !is_compact || conv.groups > 1 || channels == 0 ||
      channels > most_stem_channels || conv.image_dilation != Conv{}.image_dilation ||
      !std::ranges::all_of(sources_of(core.problem), is_read_or_cast)) {
    return false;
  }
  const Expr k = Expr::index(3);
  const Expr tap = channels == 1 ? k : k / channels;
  const Expr channel = channels == 1 ? constant_like(k, 0) : k - (tap * channels);
  const auto gather = [&](Source& source, int64_t pixels, const Expr& first) {
    const Expr element = element_of(source, {Expr::index(0), Expr::index(1), first + tap, channel});
    const Expr value = select(call(Op::less, {k, constant_like(k, depth)}), element, constant_like(element, 0));
    const Operand staged{row_major({source.shape[0], source.shape[1], pixels, padded_channels(depth, source.dtype())}),
                         source.dtype()};
    source = {splitter.stage(value, core.problem.inputs, staged, staged), staged.shape};
  };
  gather(conv.image, core.problem.shape[2], (Expr::index(2) * window.stride[1]) - window.pad_before[1]);
  gather(conv.filter, 1, constant_like(k, 0));
  conv.window.size[1] = conv.window.stride[1] = 1;
  conv.window.pad_before[1] = conv.window.pad_after[1] = 0;
  core.compact();
  return true;
}

bool pad_channels(Splitter& splitter) {
  Subproblem& core = splitter.subproblem();
  const Conv& conv = *core.problem.as<Conv>();
  const int64_t channels = conv.image.shape.back();
  const int64_t padded = padded_channels(channels, conv.image.dtype());
  if (conv.groups > 1 || channels <= most_stem_channels || padded == channels || size_of(conv.image.dtype()) > 2 ||
      !std::ranges::all_of(sources_of(core.problem), is_read_or_cast)) {
    return false;
  }
  for (Source* source : sources_of(core.problem)) {
    source->shape.back() = padded;
    const Operand staged{row_major(source->shape), source->dtype()};
    source->value = splitter.stage(element_of(*source, lower::own_indices(4)), core.problem.inputs, staged, staged);
  }
  core.compact();
  return true;
}

bool transpose_planes(Splitter& splitter) {
  constexpr int64_t least_channels = 16;
  Subproblem& core = splitter.subproblem();
  Conv& conv = std::get<Conv>(core.problem.kind);
  const auto is_planar = [](const Operand& operand) {
    return operand.shape.back() >= least_channels && operand.strides.back() > 1;
  };
  if (const auto image = plain_input(conv.image); image && conv.groups > 1 && is_planar(core.problem.inputs[*image])) {
    const Operand staged = staged_source(core.problem, conv.image);
    conv.image.value = splitter.stage(conv.image.value, core.problem.inputs, staged, staged);
    core.compact();
    return true;
  }
  const Output& output = core.problem.outputs.front();
  if (core.problem.outputs.size() > 1 || output.overwrites >= 0 || !is_planar(output.operand)) return false;
  splitter.stage_output({row_major(output.operand.shape), output.operand.dtype});
  return true;
}

bool stage_filter_alone(Splitter& splitter) {
  Subproblem& core = splitter.subproblem();
  Conv& conv = std::get<Conv>(core.problem.kind);
  const std::optional<int> image = plain_input(conv.image);
  const std::optional<int> filter = plain_input(conv.filter);
  if (!image || !filter || is_contiguous_and_aligned(core.problem, conv.filter)) return false;
  const Operand& pixels = core.problem.inputs[*image];
  const Operand& weights = core.problem.inputs[*filter];
  if (pixels.strides.back() != 1 || is_row_major(pixels) || !weights.constant || weights.shared_by_shapes) return false;
  const Operand staged = staged_source(core.problem, conv.filter);
  conv.filter.value = splitter.stage(conv.filter.value, core.problem.inputs, staged, staged);
  core.compact();
  return true;
}

}  // namespace baton
