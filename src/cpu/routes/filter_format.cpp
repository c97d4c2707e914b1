#include "cpu/routes/filter_format.hpp"

#include <algorithm>
#include <bit>

#include "cpu/routes/byte_depthwise.hpp"
#include "cpu/routes/indirection.hpp"

namespace baton::cpu {
namespace {

const char* window_obstacle(const Machine& machine, const Conv& conv) {
  const int64_t group = conv.filter.shape.back();
  if (!is_floating(conv.image.dtype()) && !is_byte_depthwise(conv)) return "needs floating inputs, or 8-bit channels";
  // With more filters for each channel, a GEMM for each group fills enough lanes.
  constexpr int64_t max_multiplier = 8;
  if (group == 1 && conv.groups > 1 && conv.filter.shape[0] <= max_multiplier * conv.groups && plain_input(conv.image))
    return nullptr;
  if (conv.filter.shape[0] != conv.groups * group || group == 0)
    return "needs as many filters as channels in each group";
  const bool fits_in_vector = compute_type(conv.image.dtype()) == DType::f32 &&
                              std::has_single_bit<std::uint64_t>(group) && group <= machine.kernels->lanes(DType::f32);
  return group == 1 || fits_in_vector ? nullptr : "needs groups of one channel, or f32 groups that divide a vector";
}

/// An ordinary convolution gains from col2im if its filters are too few to fill a vector, but their taps can.
const char* col2im_obstacle(const Machine& machine, const Conv& conv) {
  constexpr std::array<int64_t, 2> ones{1, 1};
  if (conv.window.stride != ones) return "col2im needs a stride of 1";
  if (is_transposed(conv)) return nullptr;
  const int64_t channels = conv.filter.shape.back();
  const bool has_few_filters = 4 * conv.filter.shape[0] / conv.groups <= machine.kernels->lanes(DType::f32);
  const bool suits = has_few_filters && is_floating(conv.image.dtype()) && conv.window.size != ones &&
                     conv.window.dilation == ones && channels >= 4 && channels <= max_kc;
  return suits ? nullptr : "col2im needs a transposed convolution, or few filters";
}

const char* obstacle_of(const Machine& machine, const Conv& conv, FilterFormat format) {
  switch (format) {
    case FilterFormat::window: return window_obstacle(machine, conv);
    case FilterFormat::col2im: return col2im_obstacle(machine, conv);
    default: return is_transposed(conv) ? "a transposed convolution runs by col2im" : nullptr;
  }
}

/// Packs a filter that may change into the end of the workspace, and runs the convolution on that.
class PackingLauncher final : public Launcher {
 public:
  PackingLauncher(std::shared_ptr<const Launcher> convolution, Packing packing, int64_t offset)
      : convolution_(std::move(convolution)), packing_(std::move(packing)), offset_(offset) {}

  void launch(const Arguments& arguments, Queue& queue) const override {
    const std::array of_packer{arguments.operands[packing_.input], arguments.workspace + offset_};
    packing_.packer->launch({.operands = of_packer}, queue);
    std::array<Address, max_operands> operands;
    std::ranges::copy(arguments.operands, operands.begin());
    operands[packing_.input] = of_packer[1];
    convolution_->launch({operands, arguments.scalars, arguments.workspace}, queue);
  }

 private:
  std::shared_ptr<const Launcher> convolution_;
  Packing packing_;
  int64_t offset_;
};

}  // namespace

const char* format_obstacle(const Machine& machine, const Problem& problem, FilterFormat format) {
  const Conv& conv = *problem.as<Conv>();
  if (const char* obstacle = obstacle_of(machine, conv, format)) return obstacle;
  const std::optional<int> slot = plain_input(conv.filter);
  if (!slot) return "needs its filter in memory";
  if (!problem.inputs[*slot].shared_by_shapes) return nullptr;
  for (const FilterFormat preferred : {FilterFormat::window, FilterFormat::col2im}) {
    if (preferred == format) break;
    if (obstacle_of(machine, conv, preferred) == nullptr) return needs_second_copy;
  }
  return nullptr;
}

Prepared with_packed_filter(const Problem& problem, Prepared prepared, Packing packing) {
  if (problem.inputs[packing.input].constant && packing.bytes > 0) {
    prepared.packings = {std::move(packing)};
    return prepared;
  }
  const int64_t offset = round_up(prepared.workspace_bytes, allocation_alignment);
  const int64_t workspace_bytes = offset + packing.bytes;
  return {std::make_shared<PackingLauncher>(std::move(prepared.launcher), std::move(packing), offset), workspace_bytes};
}

}  // namespace baton::cpu
