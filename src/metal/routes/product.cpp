// Matmul and convolution (as implicit GEMM) share their kernels, which read the operands through the generated
// functions `load_a` and `load_b`.
#include "core/text.hpp"
#include "metal/routes/own.hpp"
#include "problem/cost.hpp"

namespace baton::metal {
namespace {

struct Tiling {
  std::string_view kernel;
  int rows;
  int columns;
  double share_of_peak;  ///< An estimate, which only orders the candidates until they are measured.
};

constexpr int tile_group_size = 128;
constexpr int tile_depth = 16;
constexpr int tile_padding = 4;
constexpr std::array<Tiling, 2> simdgroup_tilings{{{"simdgroup", 64, 64, 0.65}, {"simdgroup", 32, 32, 0.45}}};
constexpr Tiling plain_tiling{"plain", 32, 64, 0.25};
constexpr double dot_share_of_peak = 0.04;

void write_operands(ShaderWriter& writer, const Problem& problem) {
  const auto [batches, m, n, k] = product_size(problem);
  writer.size("batches", batches);
  writer.size("rows", m);
  writer.size("columns", n);
  writer.size("depth", k);
  if (const auto* matmul = problem.as<Matmul>()) {
    const Coordinate batch{"batch", problem.shape.size() - 2};
    writer.source("load_a", matmul->a, {batch, {"row"}, {"depth"}});
    writer.source("load_b", matmul->b, {batch, {"depth"}, {"column"}});
    writer.store("store", problem.shape, {batch, {"row"}, {"column"}});
    return;
  }
  const auto& conv = std::get<Conv>(problem.kind);
  writer.setting("is_image_dilated", conv.image_dilation != std::array<int64_t, 2>{1, 1} ? 1 : 0);
  writer.size("image_dilation_y", conv.image_dilation[0]);
  writer.size("image_dilation_x", conv.image_dilation[1]);
  writer.size("group_channels", std::max<int64_t>(conv.filter.shape.back(), 1));
  write_window(writer, conv.window, conv.image.shape, problem.shape);
  writer.source("image", conv.image, {{"n"}, {"y"}, {"x"}, {"channel"}});
  writer.source("filter", conv.filter, {{"channel"}, {"depth", 3}});
  writer.store("store_pixel", problem.shape, {{"pixel", 3}, {"channel"}});
  writer.include("convolution");
}

/// Whether A, and whether B, is contiguous along k.
std::array<bool, 2> run_along_depth(const Problem& problem) {
  if (const auto* conv = problem.as<Conv>()) return {runs_along(problem, conv->image.value, 3, 2), true};
  const auto& matmul = std::get<Matmul>(problem.kind);
  const int last = problem.shape.size() - 1;
  // With one element along k, A has no stride to tell by. It is taken to be row-major, so the shader stays the same.
  return {matmul.a.shape.back() == 1 || runs_along(problem, matmul.a.value, last, last - 1),
          runs_along(problem, matmul.b.value, last - 1, last)};
}

int64_t tile_count(const ProductSize& size, const Tiling& tiling) {
  return size.batch * ceil_div(size.m, tiling.rows) * ceil_div(size.n, tiling.columns);
}

double predict(const Gpu& gpu, const Problem& problem, double operations, double share_of_peak, int64_t threads) {
  // A convolution computes where each element of A lies.
  constexpr double gather_penalty = 1.3;
  const double rate = gpu.performance.product_rate(sources_of(problem).front()->dtype()) * share_of_peak;
  const double multiplying = operations / (rate * occupancy(gpu, threads));
  return std::max(streaming_seconds(gpu, problem, threads),
                  gpu.performance.launch_seconds + multiplying * (problem.as<Conv>() != nullptr ? gather_penalty : 1));
}

Shader write_tiles(const Problem& problem, Extents extents, const Tiling& tiling) {
  ShaderWriter writer{problem, extents, tile_group_size};
  const auto [a_along_k, b_along_k] = run_along_depth(problem);
  writer.setting("tile_rows", tiling.rows);
  writer.setting("tile_columns", tiling.columns);
  writer.setting("tile_depth", tile_depth);
  writer.setting("tile_padding", tile_padding);
  writer.setting("a_runs_along_depth", a_along_k ? 1 : 0);
  writer.setting("b_runs_along_depth", b_along_k ? 1 : 0);
  write_operands(writer, problem);
  writer.include("tiles");
  const int64_t values = tiling.rows * (tile_depth + tile_padding) + tile_depth * (tiling.columns + tile_padding);
  Shader shader =
      writer.finish(tiling.kernel, tile_count(product_size(problem), tiling), values * size_of(result_type(problem)));
  if (tiling.kernel == "simdgroup") shader.simd_width = 32;
  return shader;
}

Variant tiled(const Gpu& gpu, const Problem& problem, const Tiling& tiling) {
  const ProductSize size = product_size(problem);
  const int64_t tiles = tile_count(size, tiling);
  const double operations =
      2 * static_cast<double>(tiles) * tiling.rows * tiling.columns * static_cast<double>(round_up(size.k, tile_depth));
  // A thread with many sums in flight hides latency as well as several would.
  constexpr int64_t overlap = 3;
  return {formatted("metal.{}/{}x{}", tiling.kernel, tiling.rows, tiling.columns),
          predict(gpu, problem, operations, tiling.share_of_peak, tiles * tile_group_size * overlap),
          [tiling](const Problem& same, Extents extents) { return write_tiles(same, extents, tiling); }};
}

Variant dot(const Gpu& gpu, const Problem& problem) {
  const ProductSize size = product_size(problem);
  const bool is_conv = problem.as<Conv>() != nullptr;
  const auto [a_along_k, b_along_k] = run_along_depth(problem);
  const RowLayout row_layout{gpu, element_count(problem.shape), size.k,
                             !is_conv && (size.n == 1 ? a_along_k : b_along_k)};
  return {"metal.dot",
          predict(gpu, problem, cost_of(problem).product_operations, dot_share_of_peak,
                  row_layout.count * row_layout.lanes),
          [row_layout, is_conv](const Problem& same, Extents extents) {
            ShaderWriter writer{same, extents, RowLayout::group_size};
            writer.setting("batches_are_inner", is_conv ? 1 : 0);
            row_layout.write(writer);
            write_operands(writer, same);
            return writer.finish("dot", row_layout.groups(), RowLayout::group_memory_bytes);
          }};
}

bool fills_tile(const ProductSize& size, const Tiling& tiling) {
  constexpr int64_t most_waste = 8;
  return std::min<int64_t>(size.m, tiling.rows) * std::min<int64_t>(size.n, tiling.columns) * most_waste >=
         tiling.rows * tiling.columns;
}

}  // namespace

std::vector<Variant> product_variants(const Gpu& gpu, const Problem& problem, Offers& offers) {
  const ProductSize size = product_size(problem);
  const auto too_thin = [&] { return formatted("{}x{} would leave most of a tile idle", size.m, size.n); };
  const auto is_offered = [&](const Tiling& tiling) { return !offers.wanted.empty() || fills_tile(size, tiling); };
  std::vector<Variant> variants;
  if (!gpu.has_simdgroup_matrix()) {
    offers.refuse("metal.simdgroup", "needs a GPU of the family Apple7 or later");
  } else if (result_type(problem) != DType::f32) {
    offers.refuse("metal.simdgroup", "needs floating inputs");
  } else {
    for (const Tiling& tiling : simdgroup_tilings) {
      if (is_offered(tiling)) variants.push_back(tiled(gpu, problem, tiling));
    }
    if (variants.empty()) offers.refuse("metal.simdgroup", too_thin());
  }
  is_offered(plain_tiling) ? variants.push_back(tiled(gpu, problem, plain_tiling))
                           : offers.refuse("metal.plain", too_thin());
  variants.push_back(dot(gpu, problem));
  return variants;
}

}  // namespace baton::metal
