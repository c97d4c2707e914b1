#include <limits>

#include "check/cases.hpp"
#include "core/text.hpp"
#include "problem/slots.hpp"

namespace baton::cases {
namespace {

using enum DType;
using lower::AxisList;
using lower::Statistic;

Case reduction(Statistic statistic, const Operand& input, const Dims& axes) {
  const lower::ReduceAxes op{statistic, AxisList::of("reduction", axes)};
  return of(formatted("{} over {}, strides {}", to_string(statistic), axes, input.strides), op, {input});
}

Case softmax(const Operand& input, int64_t axis, bool take_log = false) {
  const lower::Softmax op{AxisList::of("softmax", {axis}), take_log};
  return of(formatted("{}softmax over {}", take_log ? "log " : "", axis), op, {input});
}

Case layer_norm(const Operand& input) {
  const Operand parameter = dense(input.dtype, {input.shape.back()});
  return of("layer_norm", lower::Normalize{1, true, true, true}, {input, parameter, parameter}, {1e-5});
}

/// A residual is added before the norm, and the sum and the rows' totals are outputs too.
Case fused_layer_norm(DType dtype) {
  Case fused = layer_norm(dense(dtype, {37, 384}));
  Problem& problem = fused.problem;
  const Expr sum = Expr::read(0, dtype) + add_input(problem, problem.inputs[0]);
  rewrite_values(problem, [&](const Expr& node) {
    return node.op() == Op::read && node.slot() == 0 ? std::optional{sum} : std::nullopt;
  });
  problem.outputs.push_back({sum, dense(compute_type(dtype), problem.shape)});
  problem.outputs.push_back({Expr::result(0, compute_type(dtype)), dense(compute_type(dtype), {37, 1})});
  fused.name += " of a sum, three outputs";
  return fused;
}

Case with_data(Case base, std::string_view remark, double (*element)(int64_t position)) {
  base.data = [element](int input, int64_t position) {
    return input == 0 ? std::optional{element(position)} : std::nullopt;
  };
  base.name += remark;
  return base;
}

void add_floating(std::vector<Case>& all, DType dtype) {
  all.push_back(reduction(Statistic::sum, dense(dtype, {33, 1000}), {1}));
  all.push_back(reduction(Statistic::sum, dense(dtype, {1000, 33}), {0}));
  all.push_back(reduction(Statistic::mean, channels_last(dtype, {2, 256, 7, 7}), {2, 3}));
  all.push_back(with_nans(reduction(Statistic::max, dense(dtype, {40, 77}), {1}), 201));
  all.push_back(softmax(dense(dtype, {19, 128}), 1));
  all.push_back(softmax(dense(dtype, {3, 21, 34}), 1));
  all.push_back(softmax(dense(dtype, {2, 300, 5}), 1));
  all.push_back(softmax(dense(dtype, {2, 600, 72}), 1));
  all.push_back(layer_norm(dense(dtype, {9, 771})));
  all.push_back(fused_layer_norm(dtype));
}

}  // namespace

void add_reduce_cases(std::vector<Case>& all) {
  for (const DType dtype : {f32, f16, bf16, f64}) add_floating(all, dtype);

  all.push_back(
      with_data(reduction(Statistic::sum, dense(f32, {1000003}), {0}), ", all 0.1", [](int64_t) { return 0.1; }));
  all.push_back(
      with_data(reduction(Statistic::sum, dense(f32, {300000, 2}), {0}), ", all 0.1", [](int64_t) { return 0.1; }));
  all.push_back(reduction(Statistic::sum, dense(f32, {66000, 3}), {1}));
  all.push_back(reduction(Statistic::sum, dense(f32, {4, 0}), {1}));
  all.push_back(reduction(Statistic::sum, dense(f32, {7, 5}), {}));
  all.push_back(reduction(Statistic::sum, unaligned(strided(f16, {5, 6, 7, 8}, {-800, 128, -16, 2})), {0, 2}));
  all.push_back(reduction(Statistic::mean, strided(f32, {6, 50}, {1, 0}), {1}));
  all.push_back(with_nans(reduction(Statistic::min, dense(f32, {77, 40}), {0}), 201));
  for (const DType dtype : {i64, i8, boolean}) {
    all.push_back(reduction(Statistic::sum, dense(dtype, {9, 300}), {1}));
    all.push_back(reduction(Statistic::max, dense(dtype, {5, 30}), {0}));
  }
  all.push_back(with_nans(reduction(Statistic::argmax, dense(f32, {21, 1000}), {1}), 1777));
  all.push_back(reduction(Statistic::argmax, dense(u8, {900, 21}), {0}));
  all.push_back(reduction(Statistic::argmax, dense(bf16, {300, 301}), {0, 1}));
  all.push_back(with_data(reduction(Statistic::argmax, dense(f32, {3, 70}), {1}), ", all minus infinity",
                          [](int64_t) { return -std::numeric_limits<double>::infinity(); }));

  all.push_back(softmax(dense(f32, {2, 70001}), 1));
  all.push_back(softmax(dense(f32, {3, 9001}), 1));
  all.push_back(reduction(Statistic::argmax, dense(f32, {2, 20000}), {1}));
  all.push_back(softmax(dense(f32, {5, 1}), 1));
  all.push_back(softmax(unaligned(dense(f16, {11, 1001})), 1, true));
  all.push_back(with_nans(softmax(dense(f32, {12, 50}), 1), 130));
  all.push_back(with_data(softmax(dense(f32, {8, 64}), 1), ", masked and large", [](int64_t position) {
    return position % 3 == 0 ? -std::numeric_limits<double>::infinity() : static_cast<double>(position * 7);
  }));
  all.push_back(with_data(layer_norm(dense(f32, {3, 4})), ", far from zero",
                          [](int64_t position) { return 50000.0 + static_cast<double>(position % 4); }));
  all.push_back(of("rms_norm", lower::Normalize{2, false}, {channels_last(f32, {2, 5, 6, 7})}, {1e-6}));
}

}  // namespace baton::cases
