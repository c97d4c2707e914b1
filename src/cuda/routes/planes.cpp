// The family of kernels/planes.cu: convolutions with narrow groups, from a planar image into a planar result.
#include "cuda/routes/product.hpp"
#include "cuda/routes/window.hpp"
#include "problem/planar.hpp"
#include "problem/simplify.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view planes_family = "cuda.planes";
constexpr int64_t most_unrolled_taps = 49;
constexpr int64_t most_ungrouped_filters = 4;
constexpr int64_t most_unrolled_products = 1024;
constexpr int longest_side = 8;  ///< Of a thread's tile.
/// For the pixels that a thread covers: the registers of those that it reads, and the count of all within their bounds.
constexpr int64_t most_covered_registers = 136;
constexpr int64_t most_spanned_pixels = 4096;

Operand planes_of(const Problem& problem) {
  return with_axes(problem.inputs[problem.as<Conv>()->image.value.slot()], {0, 3, 1, 2});
}

/// The `rows` by `pixels` outputs that one thread computes. Both are multiples of the image's dilation.
struct PlaneTile {
  PlaneTile(const Problem& problem, int rows, int pixels) : rows(rows), pixels(pixels) {
    const Window& window = problem.as<Conv>()->window;
    const Operand image = planes_of(problem);
    const auto [height, width] = window.size;
    const auto [spacing_y, spacing_x] = problem.as<Conv>()->image_dilation;
    load_width = vector_width(image, std::gcd(image.shape.back(), pixels * window.stride[1] / spacing_x));
    store_width = vector_width(with_axes(problem.outputs.front().operand, {0, 3, 1, 2}), pixels);
    lead_y = round_up(window.pad_before[0], spacing_y) - window.pad_before[0];
    lead_x = round_up(window.pad_before[1], load_width * spacing_x) - window.pad_before[1];
    unrolled_lines = height * width <= most_unrolled_taps || spacing_y > 1 ? height : 1;
    passes = problem.as<Conv>()->filter.shape.back() * height / unrolled_lines;
    taps = unrolled_lines * width;
    products = taps * (rows / spacing_y) * (pixels / spacing_x);

    const int64_t down = ((rows - 1) * window.stride[0]) + ((unrolled_lines - 1) * window.dilation[0]) + 1;
    const int64_t across = ((pixels - 1) * window.stride[1]) + ((width - 1) * window.dilation[1]) + 1;
    const int64_t lines = std::min(ceil_div(down, spacing_y), rows * unrolled_lines);
    elements = lines * std::min(ceil_div(across, spacing_x), pixels * width);
    loads = lines * std::min(ceil_div(lead_x + across, load_width * spacing_x), pixels * width);
    const int64_t registers = std::min(elements, loads * ceil_div(load_width * size_of(image.dtype), 4));
    fits = std::max(down, across) <= most_spanned_pixels && down * across <= most_spanned_pixels &&
           registers <= most_covered_registers && taps * rows * pixels <= most_unrolled_products;
    threads =
        problem.shape[0] * problem.shape[3] * ceil_div(problem.shape[1], rows) * ceil_div(problem.shape[2], pixels);
  }

  int rows;
  int pixels;
  int load_width;
  int store_width;
  int64_t lead_y;
  int64_t lead_x;
  int64_t unrolled_lines;
  int64_t passes;  ///< Of the loop over a group's channels and the window's lines. The next four are for one pass.
  int64_t taps;
  int64_t products;
  int64_t elements;
  int64_t loads;
  int64_t threads;
  bool fits;
};

Kernel planes_kernel(const KernelSpec& given, int rows, int pixels) {
  const Conv& conv = *given.problem.as<Conv>();
  const Dims& shape = given.problem.shape;
  const PlaneTile tile{given.problem, rows, pixels};
  const Operand image = planes_of(given.problem);

  // The outputs' vectors run along a line, so they are written as those of a Map over [n, o, p, q].
  KernelSpec planar = given;
  planar.problem.kind = Map{};
  permute_map(planar.problem, {0, 3, 1, 2});
  planar.problem.inputs[conv.image.value.slot()] = image;

  KernelWriter kernel{given, "planes"};
  kernel.type("Element", image.dtype);
  kernel.type("Accumulator", result_type(given.problem));
  kernel.setting("threads", window_threads);
  kernel.setting("rows", rows);
  kernel.setting("pixels", pixels);
  kernel.setting("load_width", tile.load_width);
  kernel.setting("lead_y", tile.lead_y);
  kernel.setting("lead_x", tile.lead_x);
  kernel.setting("spacing_y", conv.image_dilation[0]);
  kernel.setting("spacing_x", conv.image_dilation[1]);
  kernel.setting("unrolled_lines", tile.unrolled_lines);
  kernel.setting("taps_x", conv.window.size[1]);
  kernel.setting("stride_y", conv.window.stride[0]);
  kernel.setting("stride_x", conv.window.stride[1]);
  kernel.setting("dilation_y", conv.window.dilation[0]);
  kernel.setting("dilation_x", conv.window.dilation[1]);
  kernel.fixed_size("taps_y", conv.window.size[0]);
  kernel.fixed_size("group_channels", conv.filter.shape.back());
  kernel.size("planes", shape[0] * shape[3]);
  kernel.size("lines", shape[1]);
  kernel.size("line_pixels", shape[2]);
  kernel.size("line_stride", image.strides[2]);
  kernel.divisor("filters", shape[3]);
  kernel.divisor("filters_in_group", shape[3] / conv.groups);
  kernel.divisor("bands_in_plane", ceil_div(shape[1], rows));
  kernel.divisor("runs_in_line", ceil_div(shape[2], pixels));
  kernel.reaches(element_count(shape));
  write_window(kernel, conv.window, conv.image.shape);
  write_source(kernel, "Filter", conv.filter, {1, 1, 1, 1});
  kernel.continue_with(planar);
  ExprWriter source{kernel, "Image", {image.shape, {1, 1, 1, 1}}};
  source.address(conv.image.value.slot());
  source.finish();
  ExprWriter outputs{kernel, "Outputs", {planar.problem.shape, {1, 1, 1, 1}, tile.store_width}};
  outputs.all_outputs();
  outputs.finish();
  return kernel.finish({ceil_div(tile.threads, window_threads), window_threads});
}

/// Its threads' instructions overlap with the memory and with L1, where an access takes a cycle for each cache line.
double planes_seconds(const Gpu& gpu, const Problem& problem, const PlaneTile& tile) {
  // On an H100.
  constexpr double thread_instructions = 80;
  constexpr double instructions_per_access = 5;
  constexpr double issue_efficiency = 0.7;
  constexpr double pass_latency = 0.3e-6;
  constexpr double cycles_per_partial_sector = 3;
  constexpr double cache_line = 128;
  constexpr double sector = 32;
  const int64_t outputs = int64_t{tile.rows} * tile.pixels;
  const int64_t stores = outputs / tile.store_width;
  const int64_t vectors = (tile.passes * tile.loads) + stores;
  const double instructions = thread_instructions + static_cast<double>(tile.passes * (tile.products + tile.elements)) +
                              (static_cast<double>(vectors + (tile.passes * tile.taps)) * instructions_per_access);
  const auto threads = static_cast<double>(tile.threads);
  const double warp_bytes = warp_size * tile.pixels * size_of(planes_of(problem).dtype);
  // A store that fills no whole sectors takes L2's time for each that it touches.
  const double store_cycles = tile.store_width < tile.pixels ? cycles_per_partial_sector * warp_bytes / sector : 1;
  const double load_cycles = 1 + (warp_bytes / cache_line);
  const double cache_cycles =
      ((static_cast<double>(tile.passes * tile.loads) * load_cycles) + (static_cast<double>(stores) * store_cycles)) *
      threads / warp_size;
  return kernel_latency +
         overlapped({streaming_seconds(gpu, problem) - kernel_latency,
                     instructions * threads / performance_of(gpu).scalar_rate / issue_efficiency,
                     cache_cycles / (gpu.multiprocessors * gpu.clock_rate),
                     (2 * instructions / gpu.clock_rate) + (static_cast<double>(tile.passes) * pass_latency)},
                    2);
}

}  // namespace

bool is_between_planes(const Problem& problem) {
  const std::optional<int> image = plain_input(problem.as<Conv>()->image);
  return image && is_planar_image(problem.inputs[*image]) && is_planar_image(problem.outputs.front().operand);
}

void offer_planes(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const auto refuse = [&](std::string reason) { candidates.refuse(planes_family, std::move(reason)); };
  const Conv& conv = *problem.as<Conv>();
  if (!is_between_planes(problem)) return refuse("needs a planar image and result");
  if (conv.groups == 1 && problem.shape.back() > most_ungrouped_filters)
    return refuse(formatted("needs groups, or up to {} filters", most_ungrouped_filters));
  if (!plain_input(conv.filter) || !is_floating(conv.image.dtype())) return refuse("needs plain floating sources");
  const auto [spacing_y, spacing_x] = conv.image_dilation;
  if (std::max(spacing_y, spacing_x) > longest_side)
    return refuse(formatted("needs a transposed convolution's strides to be at most {}", longest_side));

  std::vector<Candidate> all;
  for (auto rows = static_cast<int>(spacing_y); rows <= longest_side; rows *= 2) {
    for (auto pixels = static_cast<int>(spacing_x); pixels <= longest_side; pixels *= 2) {
      const PlaneTile tile{problem, rows, pixels};
      if (!tile.fits) continue;
      all.push_back(
          {.name = formatted("{}/{}x{}", planes_family, rows, pixels),
           .seconds = candidates.predict([&] { return planes_seconds(gpu, problem, tile); }),
           .write = [=](const KernelSpec& spec) { return KernelSequence{{planes_kernel(spec, rows, pixels)}}; }});
    }
  }
  if (all.empty()) return refuse("needs a window whose line fits in a thread's registers");
  candidates.add_best(std::move(all), 4);
}

}  // namespace baton::cuda
