// A nearest Resize by a whole factor, followed by a convolution, is a transposed convolution of the small image. Taps
// that fall on copies of one pixel share one product, with the sum of their weights: after doubling, a 3x3 filter has
// 2x2 taps in each phase. On a GPU, `split_transposed_convs` then makes an ordinary convolution of it.
//
// The trap is that the summed weights are rounded again. That costs as much accuracy as storing one more intermediate
// does, so the pass stays away from results whose errors are amplified later, and from weights whose sum could
// overflow.
#include <bit>

#include "graph/ir/reindex.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/precompute.hpp"
#include "graph/passes/sensitivity.hpp"
#include "problem/lower/resize.hpp"
#include "problem/slots.hpp"

namespace baton {
namespace {

/// A narrower convolution is bound by memory, and gains nothing from fewer products.
constexpr int64_t least_folded_channels = 64;
constexpr int64_t largest_factor = 4;

/// The image before the Resize, with a Conv's axes, and how often each pixel is repeated down and across.
struct SmallImage {
  SymOperand operand;
  std::array<int64_t, 2> factors{1, 1};
};

/// `image` is how the Conv sees the result of `resize`.
std::optional<SmallImage> small_image_of(const Step& resize, const SymOperand& image) {
  const auto& [value, stored, overwrites] = resize.problem.outputs.front();
  const std::optional<Dims> axes = Reindexing{stored, image}.reader_axes();
  if (value.op() != Op::load || !axes) return std::nullopt;
  const SymOperand& source = resize.problem.inputs[value.slot()];
  SmallImage small{image};
  for (int axis = 0; axis < stored.rank(); ++axis) {
    const std::optional<int64_t> factor = lower::repeats_along(value.arguments()[axis], axis);
    if (!factor || !known_equal(source.shape[axis] * *factor, stored.shape[axis])) return std::nullopt;
    const auto own = static_cast<int>((*axes)[axis]);
    if (own < 0) continue;
    if (*factor > 1 && own != 1 && own != 2) return std::nullopt;
    small.operand.shape[own] = source.shape[axis];
    small.operand.strides[own] = source.strides[axis];
    if (*factor > 1) small.factors[own - 1] = *factor;
  }
  return small;
}

bool saves_products(const SymConv& conv, std::array<int64_t, 2> factors) {
  for (const int axis : {0, 1}) {
    const std::optional<int64_t> before = conv.window.pad_before[axis].fixed();
    if (!before || *before >= conv.window.size[axis] || !conv.window.pad_after[axis].fixed()) return false;
    if (factors[axis] > 1 && (conv.window.size[axis] < 3 || factors[axis] > largest_factor)) return false;
  }
  const SymWindow dense;
  return factors != dense.size && conv.window.stride == dense.stride && conv.window.dilation == dense.dilation &&
         conv.image_dilation == dense.size && conv.filter.shape.back().fixed() >= least_folded_channels;
}

void fold(Step& step, const Step& resize, const SmallImage& small) {
  auto& conv = std::get<SymConv>(step.problem.kind);
  const int image = conv.image.value.slot();
  step.inputs[image] = resize.inputs.front();
  step.problem.inputs[image] = small.operand;
  conv.image.shape = small.operand.shape;
  conv.image_dilation = small.factors;

  // A load past the filter's edge gives 0.
  std::optional<Expr> sum;
  for (int64_t down = 0; down < small.factors[0]; ++down) {
    for (int64_t across = 0; across < small.factors[1]; ++across) {
      const Expr weight = Expr::load(conv.filter.value.slot(), conv.filter.dtype(),
                                     {Expr::index(0), Expr::index(1) - down, Expr::index(2) - across, Expr::index(3)});
      sum = sum ? *sum + weight : weight;
    }
  }
  conv.filter.value = cast(sum.value(), conv.filter.dtype());
  for (const int axis : {0, 1}) {
    const int64_t copies = small.factors[axis] - 1;
    conv.window.size[axis] += copies;
    conv.window.pad_before[axis] += copies;
    conv.window.pad_after[axis] += copies;
    conv.filter.shape[axis + 1] += copies;
  }
  step.append_names(resize);
}

}  // namespace

int fold_upsampling(Program& program) {
  const auto is_resize = [](const Step& step) { return step.is<Map>() && step.ops.front() == "resize"; };
  if (std::ranges::none_of(program.steps, is_resize)) return 0;
  const Usage usage{program};
  const Sensitivity sensitivity{program};
  std::vector<bool> is_gone(program.steps.size());
  for (int number = 0; number < std::ssize(program.steps); ++number) {
    Step& step = program.steps[number];
    if (!step.is<SymConv>() || !step.policy.empty() || !usage.is_movable(step) || sensitivity.of_core(number)) continue;
    const SymConv& conv = *step.problem.as<SymConv>();
    const std::optional<int> image = plain_input(conv.image);
    const std::optional<int> filter = plain_input(conv.filter);
    const int writer = image && filter ? usage.writer(step.inputs[*image]) : -1;
    if (writer < 0 || !is_zero(step.inputs[*image].offset) || usage.readers(step.inputs[*image]).size() != 1) continue;
    const Step& resize = program.steps[writer];
    if (!is_resize(resize) || !program.writes_one_temporary(resize) || !usage.is_movable(resize)) continue;
    const std::optional<SmallImage> small = small_image_of(resize, step.problem.inputs[*image]);
    if (!small || !saves_products(conv, small->factors)) continue;
    const auto terms = static_cast<std::uint64_t>(small->factors[0] * small->factors[1]);
    if (!is_finite_constant(program, step, *filter, static_cast<int>(std::bit_width(terms - 1)))) continue;
    fold(step, resize, *small);
    is_gone[writer] = true;
  }
  return program.erase_steps(is_gone);
}

}  // namespace baton
