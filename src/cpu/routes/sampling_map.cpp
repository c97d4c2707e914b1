// A Map that samples the planes of an image at computed points, as GridSample does, loads one element at a time. With
// the channels last, each sample is a run of channels instead. So this route first makes such a copy of the image.
#include <algorithm>

#include "cpu/routes/loaded_axes.hpp"
#include "cpu/routes/map.hpp"

namespace baton::cpu {
namespace {

Source whole_input(const Problem& problem, int slot) {
  return {Expr::read(slot, problem.inputs[slot].dtype), problem.inputs[slot].shape};
}

Problem with_channels_last(Problem map, const SampledImage& sampled) {
  Operand& image = map.inputs[sampled.slot];
  Dims order = identity_axes(image.rank());
  order.erase(sampled.input_axis);
  order.push_back(sampled.input_axis);
  image = {dense_in_order(image.shape, order), image.dtype};
  return map;
}

class SamplingLauncher final : public Launcher {
 public:
  SamplingLauncher(const Machine& machine, const Problem& given, const Problem& staged, int slot, int threads)
      : slot_(slot),
        staging_(machine, given.inputs, whole_input(given, slot), staged.inputs[slot], threads),
        map_(make_map(machine, staged, threads)) {}

  void launch(const Arguments& arguments, Queue& /*queue*/) const override {
    staging_.run(arguments, arguments.workspace.pointer());
    std::array<Address, max_operands> operands;
    std::ranges::copy(arguments.operands, operands.begin());
    operands[slot_] = arguments.workspace;
    map_->run({operands, arguments.scalars});
  }

 private:
  int slot_;
  Staging staging_;
  std::shared_ptr<const TileLauncher> map_;
};

}  // namespace

void offer_sampling_map(const OfferContext& context) {
  const Problem& problem = *context.problem;
  const std::optional<SampledImage> sampled = planar_sampled_image(problem);
  if (!sampled) return;
  const Source image = whole_input(problem, sampled->slot);
  const auto cycles = [&](int threads) {
    constexpr double cycles_per_element = 1.5;
    return staging_cycles(context.machine, image, threads) +
           cycles_per_element * real(element_count(problem.shape)) / threads;
  };
  context.add("cpu.map", "channels-last", cycles,
              [sampled = *sampled](const Machine& machine, const Problem& map, int threads) {
                const Problem staged = with_channels_last(map, sampled);
                const Operand& copy = staged.inputs[sampled.slot];
                return Prepared{std::make_shared<SamplingLauncher>(machine, map, staged, sampled.slot, threads),
                                element_count(copy.shape) * size_of(copy.dtype)};
              });
}

}  // namespace baton::cpu
