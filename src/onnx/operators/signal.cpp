// DFT, STFT and MelWeightMatrix. In ONNX a signal's last axis holds its real part, and its imaginary part if it has
// one.
#include <cmath>

#include "core/text.hpp"
#include "onnx/operators/fourier.hpp"
#include "onnx/operators/operators.hpp"
#include "problem/lower/expr_math.hpp"
#include "problem/lower/indexing.hpp"

namespace baton::onnx {
namespace {

SymInt one_size(const Call& call, std::size_t index) {
  const std::vector<SymInt> sizes = call.known_sizes(index);
  if (sizes.size() != 1) fail("input {} must be one number", index);
  return sizes[0];
}

Value checked_signal(const Value& x) {
  require_floating("dft", x.dtype);
  if (x.rank() < 2 || x.shape.back() < 1 || x.shape.back() > 2)
    fail("the signal is {}, but needs a last axis of 1 for real numbers or 2 for complex ones", x.shape);
  return x;
}

/// The first and the Nyquist bin of a real signal have an imaginary part of exactly 0, and now and then the real part
/// cancels too. Exporters write an angle as atan(imaginary / real), plus π if the imaginary part is above 0 and minus π
/// otherwise. That gives NaN there, which the rounding noise of other FFTs hides. So each such 0 becomes a positive
/// number far below any rounding error, and the angles are PyTorch's. `spectra` is [signals, 2, bins].
Value with_defined_angles(const Call& call, const Value& spectra) {
  return call.formula("dft", {spectra, call.indices_along(spectra.shape, 1)}, spectra.dtype, [&](Exprs x) {
    const double tiny = spectra.dtype == DType::f64 ? 0x1p-900 : 0x1p-100;
    return select(expr::both(expr::equal(x[0], 0), expr::equal(x[1], 1)), constant_like(x[0], tiny), x[0]);
  });
}

/// Transforms `x` [batch..., length, parts] to [batch..., bins, 2].
Value spectrum_of(const Call& call, const Value& x, SymInt bins, bool is_inverse) {
  SymDims shape = x.shape.slice(0, x.rank() - 2);
  const SymInt length = x.shape[x.rank() - 2];
  const Value signals = call.reshape(x, {element_count(shape), length, x.shape.back().pinned()});
  Value spectra = fourier_transform(call, call.permute(signals, {0, 2, 1}), bins, is_inverse);
  if (!is_inverse && x.shape.back() == 1) spectra = with_defined_angles(call, spectra);
  shape.push_back(bins);
  shape.push_back(2);
  return call.reshape(call.permute(spectra, {0, 2, 1}), shape);
}

/// Cuts the signals of `x` [batch..., length, parts] to this length, or pads them with zeros.
Value with_length(const Call& call, const Value& x, SymInt length) {
  const int axis = x.rank() - 2;
  if (known_equal(x.shape[axis], length)) return x;
  lower::Pad op;
  op.after[axis] = length - x.shape[axis];
  return call.apply("pad", op, {x, call.number(0, x.dtype)});
}

/// NumPy's `irfft`, times the length. Each bin between 0 and the Nyquist frequency also stands for its conjugate.
Value real_inverse(const Call& call, const Value& bins, SymInt length) {
  const Value x = with_length(call, bins, length);
  const Value doubled = call.formula("irfft", {call.indices_along(x.shape, x.rank() - 2), call.size_scalar(length)},
                                     DType::i64, [](Exprs at) {
                                       const Expr weight = select(expr::less(at[0] * 2, at[1]), constant_like(at[0], 2),
                                                                  cast(expr::equal(at[0] * 2, at[1]), DType::i64));
                                       return select(expr::equal(at[0], 0), constant_like(at[0], 1), weight);
                                     });
  return call.slice(spectrum_of(call, call.map("multiply", {x, doubled}), length, true), -1, 0, 1);
}

Values dft(const Call& call) {
  const Value& input = checked_signal(call.input(0));
  const int64_t given_axis =
      call.opset() < 20 ? call.integer("axis", 1) : (call.has_input(2) ? one_size(call, 2).pinned() : -2);
  const int axis = checked_axis("dft", given_axis, input.shape);
  if (axis == input.rank() - 1) fail("axis {} holds the parts of the complex numbers", given_axis);
  const bool is_inverse = call.flag("inverse");
  const bool is_onesided = call.flag("onesided");
  const SymInt given = input.shape[axis];
  const SymInt length = call.has_input(1) ? one_size(call, 1) : (is_inverse && is_onesided ? (given - 1) * 2 : given);
  if (length < 1) fail("the length is {}, but must be at least 1", length);

  Dims swapped = identity_axes(input.rank());
  std::swap(swapped[axis], swapped[input.rank() - 2]);
  const Value x = call.permute(call.widen(input), swapped);
  Value y = is_inverse && is_onesided
                ? real_inverse(call, x, length)
                : spectrum_of(call, with_length(call, x, length), is_onesided ? (length / 2) + 1 : length, is_inverse);
  if (is_inverse) y = call.map("divide", {y, SymScalar{length}});
  return {call.cast(call.permute(y, swapped), input.dtype)};
}

Values stft(const Call& call) {
  // PyTorch exports a real signal without its last axis, and ONNX Runtime takes that.
  const Value x = checked_signal(call.input(0).rank() == 2 ? call.unsqueeze(call.input(0), 2) : call.input(0));
  const Value window = call.optional_input(2);
  if (x.rank() != 3) fail("the signal is {}, but must have three axes", x.shape);
  if (window.is_present() && window.rank() != 1) fail("the window is {}, but must be a vector", window.shape);
  const SymInt hop = one_size(call, 1);
  const SymInt length =
      call.has_input(3) ? SymInt{one_size(call, 3).pinned()} : (window.is_present() ? window.shape[0] : x.shape[1]);
  if (hop < 1 || length < 1 || length > x.shape[1] || (window.is_present() && window.shape[0] != length))
    fail("frames of {} samples, {} apart, don't fit the signal, {}, or the window", length, hop, x.shape);

  const SymLayout overlapping{{x.shape[0], ((x.shape[1] - length) / hop) + 1, length, x.shape[2]},
                              {x.strides[0], x.strides[1] * hop, x.strides[1], x.strides[2]}};
  Value frames = call.widen({viewed<SymInt>(x, overlapping), x.ref});
  if (window.is_present()) frames = call.map("multiply", {frames, call.unsqueeze(call.cast(window, frames.dtype), 1)});
  return {
      call.cast(spectrum_of(call, frames, call.flag("onesided", true) ? (length / 2) + 1 : length, false), x.dtype)};
}

/// Triangles whose corners are evenly spaced on the mel scale, and rounded down to bins.
Values mel_weight_matrix(const Call& call) {
  const auto number = [&](std::size_t index) {
    const std::vector<double> all = call.known_reals(index);
    if (all.size() != 1) fail("input {} must be one number", index);
    return all[0];
  };
  const int64_t bands = one_size(call, 0).pinned();
  const int64_t length = one_size(call, 1).pinned();
  if (bands < 0 || bands > limits::list_length || length < 0 || number(2) <= 0)
    fail("{} bands, a length of {} and a sample rate of {} make no filter bank", bands, length, number(2));

  // The scale is 2595 * log10(1 + hertz / 700), whose factor cancels.
  constexpr double break_hertz = 700;
  const double low = std::log1p(number(3) / break_hertz);
  const double step = (std::log1p(number(4) / break_hertz) - low) / static_cast<double>(bands + 2);
  std::vector<SymScalar> corner_bins;
  for (int64_t i = 0; i < bands + 2; ++i) {
    const double hertz = break_hertz * std::expm1(low + (static_cast<double>(i) * step));
    corner_bins.emplace_back(std::floor(static_cast<double>(length + 1) * hertz / number(2)));
  }
  const DType dtype = call.dtype("output_datatype", DType::f32);
  const DType type = dtype == DType::f64 ? dtype : DType::f32;
  const Value corners = call.builder().sizes({bands + 2}, type, corner_bins);
  Values inputs{call.unsqueeze(call.count_to((length / 2) + 1), 1)};
  for (int i = 0; i < 3; ++i) inputs.push_back(call.slice(corners, 0, i, i + bands));
  const Value weights = call.formula("mel_weights", inputs, type, [](Exprs x) {
    const Expr slope = select(expr::less(x[0], x[2]), (x[0] - x[1]) / (x[2] - x[1]), (x[3] - x[0]) / (x[3] - x[2]));
    return select(expr::equal(x[0], x[2]), constant_like(slope, 1), expr::maximum(slope, 0));
  });
  return {call.cast(weights, dtype)};
}

constexpr auto signal_table = std::to_array<Operator>({
    {"DFT", "axis inverse onesided", dft},
    {"MelWeightMatrix", "output_datatype", mel_weight_matrix},
    {"STFT", "onesided", stft},
});

}  // namespace

std::span<const Operator> signal_operators() { return signal_table; }

}  // namespace baton::onnx
