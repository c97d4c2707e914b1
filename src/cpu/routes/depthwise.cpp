// Depthwise convolution, and convolution in groups that are no wider than a vector. Both run as a sliding window,
// over the image itself or over bands of it.
#include "cpu/routes/banded_window.hpp"
#include "cpu/routes/byte_depthwise.hpp"
#include "cpu/routes/filter_format.hpp"
#include "cpu/routes/sliding_window.hpp"

namespace baton::cpu {
namespace {

/// Copies a filter [o, r, s, g] to [r, s, j, copy, channel] in its held type. Row j of a tap holds, for each channel,
/// the weight that it has in the filter j places further on in its group.
class WindowFilterPacker final : public Launcher {
 public:
  WindowFilterPacker(const Kernels& kernels, const Operand& filter, int64_t copies)
      : filter_(filter), copies_(copies), read_(kernels.reader(filter.dtype)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    const Dims& strides = filter_.strides;
    const int64_t filters = filter_.shape[0];
    const int64_t group = filter_.shape[3];
    const int64_t held = held_size(filter_.dtype);
    const Dims places{filter_.shape[1], filter_.shape[2], group, group};
    Dims place{0, 0, 0, 0};
    // Each call copies one weight of every group.
    for (int64_t number = 0; number < element_count(places); ++number, next_index(place, places)) {
      const int64_t channel = place[3];
      const int64_t offset = offset_of({(channel + place[2]) % group, place[0], place[1], channel}, strides);
      std::byte* const from = arguments.operands[0].pointer() + offset * size_of(filter_.dtype);
      std::byte* const to = arguments.operands[1].pointer() + (number / group * copies_ * filters + channel) * held;
      if (group == 1) {
        read_({from, 0, strides[0]}, {to, filters}, {copies_, filters});
      } else {
        read_({from, group * strides[0], 1}, {to, group}, {filters / group, 1});
      }
    }
  }

 private:
  Operand filter_;
  int64_t copies_;  ///< One for each merged pixel.
  CopyKernel read_;
};

/// Several filters for each channel, a *depth multiplier*, become one each for an image whose channels are repeated.
Problem without_multiplier(Problem problem) {
  Conv& conv = std::get<Conv>(problem.kind);
  const int64_t multiplier = conv.filter.shape[0] / conv.image.shape.back();
  if (multiplier == 1) return problem;
  conv.image.value = Expr::load(conv.image.value.slot(), conv.image.dtype(),
                                {Expr::index(0), Expr::index(1), Expr::index(2), Expr::index(3) / multiplier});
  conv.image.shape.back() = conv.groups = conv.filter.shape[0];
  return problem;
}

/// `prepare`, on the filter in its packed form.
OfferContext::Prepare with_window_filter(Prepared (*prepare)(const Machine&, const Problem&, int)) {
  return [prepare](const Machine& machine, const Problem& given, int threads) {
    const Problem problem = without_multiplier(given);
    const int slot = *plain_input(problem.as<Conv>()->filter);
    const Operand& filter = problem.inputs[slot];
    const int64_t copies = is_byte_depthwise(*problem.as<Conv>()) ? 1 : merged_pixels(machine, problem);
    return with_packed_filter(
        problem, prepare(machine, problem, threads),
        {slot, "cpu depthwise taps", copies * element_count(filter.shape) * held_size(filter.dtype),
         std::make_shared<WindowFilterPacker>(*machine.kernels, filter, copies)});
  };
}

}  // namespace

void offer_depthwise(const OfferContext& context) {
  constexpr std::string_view family = "cpu.depthwise";
  if (const char* obstacle = format_obstacle(context.machine, *context.problem, FilterFormat::window)) {
    return context.refuse(family, obstacle);
  }
  const Problem problem = without_multiplier(*context.problem);
  const auto add = [&](std::string_view variant, auto cycles, auto prepare) {
    context.add(
        family, variant, [&](int threads) { return cycles(context.machine, problem, threads); },
        with_window_filter(prepare));
  };
  if (is_byte_depthwise(*problem.as<Conv>())) return add("", byte_depthwise_cycles, prepare_byte_depthwise);
  add("", sliding_window_cycles, prepare_sliding_window);
  if (can_run_in_bands(problem)) add("banded", banded_window_cycles, prepare_banded_window);
}

}  // namespace baton::cpu
