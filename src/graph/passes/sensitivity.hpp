// Finds the values in which a small rounding error becomes a large one.
//
// Most functions shrink or keep a relative error, so passes may reorder arithmetic and autocast may round. Two kinds do
// not. A discontinuous function turns one ulp into a whole step: floor(41 * (1 / 41)) is 0. And sin and cos depend on
// the absolute error of an angle, which 16 bits make several radians at position 3000.
//
// The trap is to follow such a use all the way back: one ArgMax at the end of a classifier would then turn off folding
// and autocast for the whole model. So the search stops at a norm. Past the first activation behind a product it
// only marks products with exact weights, such as selections and counts, since only those can have exact results.
#pragma once

#include "graph/ir/program.hpp"

namespace baton {

/// Whether quantising to bytes counts as discontinuous, or a value near a tie may move by one step.
enum class Quantised : bool { is_exact, may_move };

class Sensitivity {
 public:
  explicit Sensitivity(const Program& program, Quantised quantised = Quantised::is_exact);

  /// Whether a later step amplifies rounding errors in this array.
  bool of_array(int array) const { return arrays_[array] > Level::distant; }
  /// As `of_array`, for a step's core result before its epilogue, which may itself amplify the errors.
  bool of_core(int step) const { return cores_[step]; }

 private:
  enum class Level : std::uint8_t {
    none,
    distant,         ///< It reaches the amplifying function through an activation and a product.
    behind_product,  ///< It reaches the amplifying function through a product with ordinary weights.
    direct,
  };

  void visit(const Program& program, int number);

  Quantised quantised_;
  std::vector<Level> arrays_;
  std::vector<bool> cores_;
};

/// The floating values that `step` passes to a discontinuous function: floor, ceil, round, remainder, a comparison,
/// argmax or a cast to an integer. The tests inside IsNaN, leaky ReLU and log-softmax don't count.
std::vector<Expr> discontinuous_arguments(const Program& program, const Step& step,
                                          Quantised quantised = Quantised::is_exact);

/// Whether `step` computes an activation, a norm or a softmax, as opposed to only moving, adding and scaling values.
bool is_nonlinear(const Step& step);

}  // namespace baton
