// Folds the scales of quantised arithmetic. After fusion, a quantised layer's output reads
//
//   quantise((f32(sums) * scale + bias) / out_scale)
//
// and a quantised sum reads `quantise((f32(a - a_zero) * a_scale + f32(b - b_zero) * b_scale) / out_scale)`. What is
// rounded there is linear in its integers, so it becomes one constant factor for each and one shift, and has no
// division. Behind a function such as GELU, a softmax or a norm, the division still becomes a multiplication.
//
// The trap is that this rounds differently, which moves a value that is within f32's error of a tie by one step. No
// order of arithmetic defines such a value for a product, a sum or such a function. ONNX does define it for a tensor
// that is only quantised, or dequantised and quantised again, so those are left alone.
#include <algorithm>

#include "graph/passes/fusing.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/quantising.hpp"

namespace baton {
namespace {

/// `clamp(sum of whole number * factor, plus shift)`. All but the whole numbers are constants, and may be absent.
struct LinearForm {
  struct Term {
    Expr whole_number;
    std::optional<Expr> factor;
  };

  std::vector<Term> terms;
  std::optional<Expr> shift;
  std::optional<Expr> low;
  std::optional<Expr> high;
  bool is_low_zero = false;

  bool is_clamped() const { return low || high; }

  void add(const Expr& constant) { shift = shift ? *shift + constant : constant; }

  /// `op` multiplies or divides.
  void scale(Op op, const Expr& constant) {
    for (Term& term : terms) term.factor = call(op, {term.factor.value_or(constant_like(constant, 1)), constant});
    for (std::optional<Expr>* part : {&shift, &low, &high}) {
      if (*part) *part = call(op, {**part, constant});
    }
  }

  Expr value() const {
    const auto scaled = [](const Term& term) {
      return term.factor ? term.whole_number * *term.factor : term.whole_number;
    };
    Expr sum = shift ? scaled(terms.front()) + *shift : scaled(terms.front());
    for (const Term& term : std::span{terms}.subspan(1)) sum = sum + scaled(term);
    if (low) sum = call(Op::maximum, {sum, *low});
    return high ? call(Op::minimum, {sum, *high}) : sum;
  }
};

std::optional<Quantising> quantising_cast_by(const Expr& node) {
  const std::optional<Quantising> found =
      node.op() == Op::cast ? quantising_to_bytes(node.arguments()[0]) : std::nullopt;
  return found && node.dtype() == (found->lowest < 0 ? DType::i8 : DType::u8) ? found : std::nullopt;
}

/// The argument of `node`, if that casts between f32 and 16 bits.
std::optional<Expr> before_rounding(const Expr& node) {
  const bool rounds =
      node.op() == Op::cast && std::ranges::all_of(std::array{node, node.arguments()[0]}, [](const Expr& x) {
        return x.dtype() == DType::f32 || is_16_bit(x.dtype());
      });
  return rounds ? std::optional{node.arguments()[0]} : std::nullopt;
}

/// In a 16-bit model, each operator between a product's or an attention's sums and their codes rounds. Nothing else
/// sees those values.
void drop_roundings(const Program& program, Step& step) {
  const bool multiplies_codes = step.is_product() && size_of(sources_of(step.problem).front()->dtype()) == 1;
  if ((!multiplies_codes && !step.is<SymAttention>()) || step.outputs.size() != 1) return;
  Expr& value = step.problem.outputs.front().value;
  if ((quantising_cast_by(value) || quantised_to_fp8(value)) &&
      discontinuous_arguments(program, step, Quantised::may_move).empty())
    value = rewrite(value, before_rounding);
}

class RequantisationFolder {
 public:
  RequantisationFolder(const Program& program, Step& step) : program_(program), step_(step) {}

  /// What stands for `node`, if it casts a quantised value to its codes. Its arguments have been folded already.
  std::optional<Expr> folded(const Expr& node) {
    if (const std::optional<Expr> sum = quantised_to_fp8(node))
      return cast(saturated_for_fp8(with_reciprocal(sum->arguments()[0]), sum->arguments()[1], node.dtype()),
                  node.dtype());
    std::optional<Quantising> quantising = quantising_cast_by(node);
    if (!quantising) return std::nullopt;
    const std::optional<double> zero_point = known_zero_point(quantising->zero_point);
    if (zero_point) quantising->zero_point = whole_number(*zero_point, node.dtype()).value_or(quantising->zero_point);

    Expr& steps = quantising->steps;
    std::optional<LinearForm> form = form_of(steps);
    if (!form || (form->terms.size() < 2 && !(step_.is_product() && contains(steps, Op::result)))) {
      steps = with_reciprocal(steps);
      return cast(quantising->codes(), node.dtype());
    }
    // Saturating does the work of a ReLU.
    if (form->is_low_zero && zero_point == quantising->lowest) form->low.reset();
    steps = form->value();
    ++count_;
    return cast(finite_codes_.emplace_back(quantising->codes()), node.dtype());
  }

  int count() const { return count_; }

 private:
  std::optional<double> known_zero_point(const Expr& value) const {
    if (value.op() == Op::cast) return number_of(program_, step_, value.arguments()[0]);
    if (value.op() != Op::add) return number_of(program_, step_, value);
    const std::optional<double> left = known_zero_point(value.arguments()[0]);
    const std::optional<double> right = number_of(program_, step_, value.arguments()[1]);
    return left && right ? std::optional{*left + *right} : std::nullopt;
  }

  /// Shows kernels that a zero point is whole, or 0. Any other value stays out of their source, so layers share them.
  std::optional<Expr> whole_number(double value, DType dtype) {
    if (value == 0) return Expr::constant(0, DType::f32);
    const int64_t whole = wrap_to(dtype, truncate_to(DType::i32, value));
    if (static_cast<double>(whole) != value || step_.scalars.size() >= max_scalars) return std::nullopt;
    return cast(step_.scalar(Scalar{whole}, dtype), DType::f32);
  }

  Expr with_reciprocal(const Expr& steps) {
    if (const std::optional<Expr> unrounded = before_rounding(steps))
      return Expr{steps.term(), {with_reciprocal(*unrounded)}};
    if (steps.op() != Op::divide || !is_ordinary_scale(steps.arguments()[1])) return steps;
    const Expr& real = steps.arguments()[0];
    const bool is_inexact = std::ranges::any_of(std::array{Op::sqrt, Op::exp, Op::tanh, Op::erf},
                                                [&](Op op) { return contains(real, op); });
    const bool is_sum = contains(real, Op::result) && (step_.is_product() || step_.is<SymAttention>());
    if (!is_inexact && !is_sum) return steps;
    ++count_;
    return real * (constant_like(real, 1) / steps.arguments()[1]);
  }

  bool is_constant(const Expr& value) const {
    bool is_so = is_pointwise(value) && !contains(value, Op::result);
    for_each_node(value, [&](const Expr& node) {
      if (node.op() == Op::scalar) is_so &= step_.scalars[node.slot()].fixed().has_value();
      if (node.op() == Op::read) is_so &= program_.is_fixed_constant(step_, node.slot());
    });
    return is_so;
  }

  /// Such a scale keeps the order of limits, and neither it nor its inverse overflows a factor.
  bool is_ordinary_scale(const Expr& value) const {
    const std::optional<double> number = number_of(program_, step_, value);
    return number > 0x1p-60 && number < 0x1p60;
  }

  /// Sums stay in i32, where taking off their zero points is exact.
  LinearForm form_of_integer(const Expr& integer) const {
    const bool has_zero_point = integer.op() == Op::subtract && size_of(integer.arguments()[0].dtype()) == 1 &&
                                size_of(integer.arguments()[1].dtype()) == 1 && is_constant(integer.arguments()[1]);
    const Expr& codes = has_zero_point ? integer.arguments()[0] : integer;
    const auto is_cast = [&](const Expr& real) { return real.identity() == codes.arguments()[0].identity(); };
    const bool was_real = codes.op() == Op::cast && std::ranges::any_of(finite_codes_, is_cast);
    LinearForm form{{{was_real ? codes.arguments()[0] : cast(codes, DType::f32)}}};
    if (has_zero_point) form.add(-cast(integer.arguments()[1], DType::f32));
    return form;
  }

  std::optional<LinearForm> form_of_sum(const Expr& left, const Expr& right) {
    std::optional<LinearForm> form = form_of(left);
    const std::optional<LinearForm> other = form ? form_of(right) : std::nullopt;
    if (!other || form->is_clamped() || other->is_clamped()) return std::nullopt;
    // The core's own term comes first, so that a kernel can accumulate the others onto it.
    form->terms.insert(contains(right, Op::result) ? form->terms.begin() : form->terms.end(), other->terms.begin(),
                       other->terms.end());
    if (other->shift) form->add(*other->shift);
    return form;
  }

  std::optional<LinearForm> form_of(const Expr& value) {
    constexpr int most_visits = 256;  // Nodes are shared, so an Expr can have exponentially many paths.
    if (++visits_ > most_visits || value.arguments().empty()) return std::nullopt;
    if (value.op() == Op::cast) {
      const Expr& integer = value.arguments()[0];
      return compute_type(integer.dtype()) == DType::i32 && value.dtype() == DType::f32
                 ? std::optional{form_of_integer(integer)}
                 : std::nullopt;
    }
    if (value.arguments().size() != 2 || value.op() == Op::load) return std::nullopt;
    const bool is_swapped = value.op() != Op::divide && is_constant(value.arguments()[0]);
    const Expr& data = value.arguments()[is_swapped ? 1 : 0];
    const Expr& other = value.arguments()[is_swapped ? 0 : 1];
    if (!is_constant(other)) return value.op() == Op::add ? form_of_sum(data, other) : std::nullopt;

    std::optional<LinearForm> form = form_of(data);
    if (!form) return std::nullopt;
    const bool scales = value.op() == Op::multiply || value.op() == Op::divide;
    if (scales && (is_ordinary_scale(other) || (value.op() == Op::multiply && !form->is_clamped()))) {
      form->scale(value.op(), other);
    } else if (value.op() == Op::add && !form->is_clamped()) {
      form->add(other);
    } else if (value.op() == Op::maximum && !form->is_clamped()) {
      form->low = other;
      form->is_low_zero = number_of(program_, step_, other) == 0.0;
    } else if (value.op() == Op::minimum && !form->high) {
      form->high = other;
    } else {
      return std::nullopt;
    }
    return form;
  }

  const Program& program_;
  Step& step_;
  int count_ = 0;
  int visits_ = 0;
  std::vector<Expr> finite_codes_;  ///< The codes that it has folded, in f32. Their casts to integers change nothing.
};

}  // namespace

int fold_requantisation(Program& program) {
  int count = 0;
  for (Step& step : program.steps) {
    if (step.command || std::ranges::count(step.ops, "quantize") == 0) continue;
    for (SymOutput& output : step.problem.outputs) {
      if (size_of(output.operand.dtype) == 1) output.value = as_if_stored(output);
    }
    drop_roundings(program, step);
    RequantisationFolder folder{program, step};
    for (SymOutput& output : step.problem.outputs) {
      output.value = rewrite(output.value, [&](const Expr& node) { return folder.folded(node); });
      output.value = before_storing(output);
    }
    step.compact();
    count += folder.count();
  }
  return count;
}

}  // namespace baton
