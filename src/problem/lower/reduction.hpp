// Ops that lower to a Reduce.
#pragma once

#include "problem/lower/lowered.hpp"

namespace baton::lower {

enum class Statistic : std::uint8_t { sum, mean, max, min, argmax, argmin };

std::string_view to_string(Statistic statistic);

/// Some of a tensor's axes, as its caller named them.
struct AxisList {
  std::array<std::int8_t, max_rank> axes{};
  std::int8_t count = -1;  ///< -1 stands for every axis.

  /// Throws InvalidArgument for an axis that no tensor has.
  static AxisList of(std::string_view op, const Dims& axes);
};

struct ReduceAxes {
  Statistic statistic = Statistic::sum;
  AxisList axes;
  bool keepdims = false;

  SymLowered lower(SymOperands operands) const;
};

/// The sum of squared deviations from the mean, divided by their count less the correction, which is its scalar.
struct Variance {
  AxisList axes;
  bool keepdims = false;
  bool takes_root = false;  ///< It is then the standard deviation.

  SymLowered lower(SymOperands operands) const;
};

struct Softmax {
  AxisList axes;
  bool take_log = false;

  SymLowered lower(SymOperands operands) const;
};

/// The default of every norm that centres.
inline constexpr double usual_eps = 1e-5;

/// Layer norm, or without centring RMS norm, over the last axes. Operands: the input, then the weight and the bias if
/// present, which broadcast to it. Scalar: eps.
struct Normalize {
  std::int8_t axis_count = 1;
  bool centres = true;
  bool has_weight = false;
  bool has_bias = false;

  SymLowered lower(SymOperands operands) const;
};

}  // namespace baton::lower
