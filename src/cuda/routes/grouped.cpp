// The family of kernels/grouped.cu: 16-bit convolutions whose groups, or whose only group, are narrower than a tile.
#include <bit>

#include "cuda/routes/product.hpp"
#include "cuda/routes/window.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view grouped_family = "cuda.grouped";
constexpr int64_t strips_in_warp = 16;
constexpr int64_t least_filters = 8;  // The columns of one instruction.
constexpr int64_t most_filters = 32;
constexpr int64_t most_channels = 32;
/// For a thread's accumulators, and one column of its strips' windows.
constexpr int64_t max_registers = 144;
constexpr int64_t max_unrolled_columns = 3;
constexpr int64_t max_row_step = 1 << 16;

/// How a problem is dealt out to warps, each of which has strips of `rows` output pixels.
struct Strips {
  Strips(const Problem& problem, int rows)
      : conv(*problem.as<Conv>()),
        rows(rows),
        channels(conv.filter.shape.back() > most_channels / 2 ? most_channels : conv.filter.shape.back()),
        filters(static_cast<int64_t>(
            std::bit_ceil<std::uint64_t>(std::max(problem.shape.back() / conv.groups, least_filters)))),
        count(problem.shape[0] * ceil_div(problem.shape[1], rows) * problem.shape[2]) {}

  int64_t tiles() const { return ceil_div(count, strips_in_warp); }
  int64_t groups_in_block() const { return conv.groups == 1 ? 1 : most_channels / channels; }

  /// The pixels that a strip loads for one column of the window.
  int64_t loads_in_column() const {
    const Window& window = conv.window;
    const int64_t span = ((rows - 1) * window.stride[0]) + ((window.size[0] - 1) * window.dilation[0]) + 1;
    return std::min(span, rows * window.size[0]);
  }

  const Conv& conv;
  int rows;
  int64_t channels;  ///< That a warp loads at a time.
  int64_t filters;   ///< That it computes.
  int64_t count;
};

Kernel grouped_kernel(const KernelSpec& spec, int rows) {
  const Strips strips{spec.problem, rows};
  const Conv& conv = strips.conv;
  const Dims& shape = spec.problem.shape;
  KernelWriter kernel{spec, "grouped"};
  write_warp_mma(kernel);
  kernel.type("Accumulator", DType::f32);
  kernel.setting("threads", window_threads);
  kernel.setting("rows", rows);
  kernel.setting("channels", strips.channels);
  kernel.setting("filters", strips.filters);
  kernel.setting("taps_y", conv.window.size[0]);
  kernel.setting("stride_y", conv.window.stride[0]);
  kernel.setting("dilation_y", conv.window.dilation[0]);
  kernel.setting("unrolled_columns", std::min(conv.window.size[1], max_unrolled_columns));
  kernel.fixed_size("taps_x", conv.window.size[1]);
  kernel.size("strips", strips.count);
  kernel.size("lines", shape[1]);
  kernel.size("line_pixels", shape[2]);
  kernel.divisor("runs_in_image", ceil_div(shape[1], rows));
  const int64_t group_runs = ceil_div(conv.groups, strips.groups_in_block());
  kernel.setting("groups_in_block", strips.groups_in_block());
  kernel.divisor("group_runs", group_runs);
  kernel.size("groups", conv.groups);
  kernel.size("filters", shape.back());
  kernel.fixed_size("group_channels", conv.filter.shape.back());
  kernel.reaches(element_count(shape));
  write_window(kernel, conv.window, conv.image.shape);
  for (const Source* source : {&conv.image, &conv.filter}) {
    ExprWriter writer{kernel, source == &conv.image ? "Image" : "Filter", {source->shape, {1, 1, 1, 1}}};
    writer.address(*plain_input(*source));
    writer.finish();
  }
  ExprWriter outputs{kernel, "Outputs", {shape, {3, 1}, static_cast<int>(strips.filters / 4)}};
  outputs.all_outputs();
  outputs.finish();
  const int64_t tiles_in_block = window_threads / warp_size / strips.groups_in_block();
  return kernel.finish({ceil_div(strips.tiles(), tiles_in_block) * group_runs, window_threads});
}

/// The kernel is bound by L1, since each of a warp's loads touches eight cache lines.
double grouped_seconds(const Gpu& gpu, const Problem& problem, const Strips& strips) {
  const double cycles_per_load = 7 + (0.25 * static_cast<double>(strips.channels));  // On an H200.
  constexpr int64_t least_warps_in_multiprocessor = 6;
  const Conv& conv = strips.conv;
  const auto [height, width] = conv.window.size;
  const int64_t columns = width * ceil_div(conv.filter.shape.back(), strips.channels);
  const int64_t loads = columns * ((2 * strips.loads_in_column()) + (height * strips.filters / least_filters));
  const int64_t warps =
      std::max(ceil_div(strips.tiles() * conv.groups, gpu.multiprocessors), least_warps_in_multiprocessor);
  return streaming_seconds(gpu, problem) + (static_cast<double>(loads * warps) * cycles_per_load / gpu.clock_rate);
}

}  // namespace

void offer_grouped(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const auto refuse = [&](std::string reason) { candidates.refuse(grouped_family, std::move(reason)); };
  const Conv& conv = *problem.as<Conv>();
  const auto is_narrow = [](int64_t count) { return count == 8 || count == 16 || count == 32; };
  const bool has_few_filters =
      conv.groups == 1 &&
      problem.shape.back() <= (conv.filter.shape.back() <= 2 * most_channels ? most_filters : least_filters);
  const bool has_narrow_groups = is_narrow(conv.filter.shape.back()) && is_narrow(problem.shape.back() / conv.groups);
  if (!is_16_bit(conv.image.dtype()) || (!has_few_filters && !has_narrow_groups))
    return refuse(
        "needs f16 or bf16, and up to 8 filters, up to 32 of at most 64 channels, or else groups of 8, 16 or 32 "
        "channels and filters");
  if (auto reason = why_not_tensor_cores(gpu, problem)) return refuse(std::move(*reason));

  std::vector<Candidate> all;
  for (const int rows : {1, 2, 4, 8}) {
    // With one group and a small window, longer strips share too little to repay their registers.
    if (rows > 4 && conv.groups == 1 && conv.window.size[0] <= 3) break;
    const Strips strips{problem, rows};
    const int64_t registers = (strips.loads_in_column() * strips.channels / 4) + (rows * strips.filters / 2);
    if (registers > max_registers || std::max(conv.window.stride[0], conv.window.dilation[0]) > max_row_step) break;
    all.push_back({.name = formatted("{}/{}", grouped_family, rows),
                   .seconds = candidates.predict([&] { return grouped_seconds(gpu, problem, strips); }),
                   .tensor_cores = true,
                   .write = [rows](const KernelSpec& spec) { return KernelSequence{{grouped_kernel(spec, rows)}}; }});
  }
  if (all.empty()) return refuse("needs a window whose column fits in a thread's registers");
  add_large_l1_variants(gpu, all, conv.groups > 1 ? 0.8 : 0.9);
  candidates.add_best(std::move(all), 4);
}

}  // namespace baton::cuda
