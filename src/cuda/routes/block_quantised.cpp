// The family of kernels/block_quantised.cu, which takes every format on every GPU. With many rows it competes with
// dequantising the weights into the workspace for an ordinary product, which is any other family's "+stage" route.
#include "cuda/routes/block_quantised.hpp"

#include <bit>

namespace baton::cuda {
namespace {

constexpr std::string_view block_quantised_family = "cuda.block_quantised";

struct BlockVariant {
  bool uses_tensor_cores;
  int tile_rows;
  int warp_panels;
  int warps;
  int split_k;      ///< Among a block's warps.
  int batch_steps;  ///< Of 32 rows of k.

  int64_t tile_columns() const { return warps / split_k * warp_panels * BlockQuantised::panel_columns; }
  int64_t blocks(const ProductSize& size) const {
    return ceil_div(size.m, tile_rows) * ceil_div(size.n, tile_columns());
  }
};

constexpr auto block_variants = std::to_array<BlockVariant>({
    {true, 8, 1, 16, 16, 4},
    {true, 8, 1, 8, 8, 4},
    {true, 8, 1, 4, 4, 4},
    {true, 8, 2, 4, 4, 4},
    {true, 16, 1, 8, 8, 4},
    {true, 32, 2, 8, 8, 2},
    {true, 64, 2, 4, 2, 1},
    {false, 1, 1, 16, 16, 2},
    {false, 1, 1, 4, 4, 4},
    {false, 4, 2, 4, 4, 1},
});

/// The input that holds `a`. Under autocast that may be f32 still, and is then used without its rounding.
std::optional<int> input_of_a(const Problem& problem) {
  const Expr& a = problem.as<Matmul>()->a.value;
  const Expr& read = a.op() == Op::cast && a.arguments()[0].dtype() == DType::f32 ? a.arguments()[0] : a;
  return read.op() == Op::read ? std::optional{read.slot()} : std::nullopt;
}

Kernel block_quantised_kernel(const KernelSpec& spec, const BlockVariant& variant) {
  const Problem& problem = spec.problem;
  const BlockQuantised format = *block_quantised_b(problem);
  const ProductSize size = product_size(problem);
  const int a_slot = *input_of_a(problem);
  const Operand& a = problem.inputs[a_slot];

  KernelWriter kernel{spec, "block_quantised"};
  kernel.flag("BATON_TENSOR_CORES", variant.uses_tensor_cores);
  write_block_weights(kernel, format);
  if (variant.uses_tensor_cores)
    kernel.macro("BATON_MMA", kernel.text("\"mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32\"", a.dtype));
  kernel.type("ElementA", a.dtype);
  kernel.setting("uses_tensor_cores", variant.uses_tensor_cores);
  kernel.setting("tile_rows", variant.tile_rows);
  kernel.setting("warp_panels", variant.warp_panels);
  kernel.setting("warps", variant.warps);
  kernel.setting("split_k", variant.split_k);
  kernel.setting("batch_steps", variant.batch_steps);
  kernel.setting("a_is_vector", is_vector(a, static_cast<int>(BlockQuantised::block_multiple)));
  kernel.size("a_pitch", a.strides[0]);
  kernel.size("a_stride", a.strides[1]);
  kernel.divisor("row_blocks", ceil_div(size.m, variant.tile_rows));
  kernel.pointer("a", a.dtype, spec.places[a_slot]);
  kernel.reaches(reach_of(a).last - reach_of(a).first);
  write_outputs(kernel, 1);
  return kernel.finish({variant.blocks(size), variant.warps * warp_size});
}

/// A warp's batches follow each other, each with the memory's latency, unless the whole GPU is busy.
double block_quantised_seconds(const Gpu& gpu, const Problem& problem, const BlockVariant& variant) {
  constexpr double batch_latency = 0.5e-6;
  constexpr double instructions_per_cycle = 2.5;
  constexpr double instructions_per_warp = 150;
  const ProductSize size = product_size(problem);
  const int64_t batches = ceil_div(size.k, int64_t{32} * variant.batch_steps * variant.split_k);
  const int row_tiles = variant.tile_rows / (variant.uses_tensor_cores ? 8 : 1);
  const int panel_step = variant.uses_tensor_cores ? 45 + 6 * row_tiles : 65 + 18 * row_tiles;
  const auto step = static_cast<double>(variant.warp_panels * panel_step + 16 * row_tiles);
  const auto warps = static_cast<double>(ceil_div(variant.blocks(size), gpu.multiprocessors) * variant.warps);
  const double issuing = warps * (static_cast<double>(batches * variant.batch_steps) * step + instructions_per_warp) /
                         (instructions_per_cycle * gpu.clock_rate);
  const double streaming = cost_of(problem).bytes / performance_of(gpu).bandwidth;
  const double waiting = static_cast<double>(batches) * batch_latency;
  return kernel_latency + std::max({issuing, streaming, waiting}) + 0.1 * (issuing + waiting);
}

}  // namespace

void write_block_weights(KernelWriter& kernel, const BlockQuantised& format) {
  const KernelSpec& spec = kernel.spec();
  const ProductSize size = product_size(spec.problem);
  const auto is_constant = [&](int slot) { return spec.problem.inputs[slot].constant; };
  const bool b_is_constant =
      is_constant(format.codes) && is_constant(format.scales) && is_constant(format.zero_points.value_or(format.codes));
  kernel.flag("BATON_ZERO_POINTS", format.zero_points.has_value());
  kernel.type("Scale", format.scale_dtype);
  kernel.type("ZeroPoint", format.zero_point_dtype);
  kernel.setting("bits", format.bits);
  kernel.setting("block_size", format.block_size);
  kernel.setting("zero_point", format.zero_point);
  kernel.setting("b_is_constant", b_is_constant);
  kernel.size("m", size.m);
  kernel.size("n", size.n);
  kernel.size("k", size.k);
  kernel.size("blocks", ceil_div(size.k, format.block_size));
  kernel.pointer("codes", DType::u32, spec.places[format.codes]);
  kernel.pointer("scales", format.scale_dtype, spec.places[format.scales]);
  if (format.zero_points) kernel.pointer("zero_points", format.zero_point_dtype, spec.places[*format.zero_points]);
  kernel.reaches(reach_of(spec.problem.inputs[format.codes]).last);
}

std::optional<std::string> why_not_weight_pipeline(const Gpu& gpu, const Problem& product,
                                                   const std::optional<BlockQuantised>& format) {
  constexpr int64_t step_depth = 32;
  const Source& a = product.as<Matmul>()->a;
  if (gpu.version < 80) return "needs compute capability 8.0";
  if (!is_16_bit(a.dtype())) return "needs f16 or bf16";
  if (format && (format->block_size < step_depth || !std::has_single_bit<std::uint64_t>(format->block_size)))
    return formatted("needs blocks of a power of two, from {} on", step_depth);
  if (a.shape.back() == 0 || a.shape.back() % BlockQuantised::block_multiple != 0)
    return formatted("needs an inner size that is a multiple of {}", BlockQuantised::block_multiple);
  return std::nullopt;
}

int64_t weight_stage_bytes(const BlockQuantised& format) {
  const int parameter_bytes = size_of(format.scale_dtype) + (format.zero_points ? size_of(format.zero_point_dtype) : 0);
  const int64_t column_bytes =
      weight_tile_depth * format.bits / 8 + ceil_div(weight_tile_depth, format.block_size) * parameter_bytes;
  return column_bytes * BlockQuantised::panel_columns + full_alignment;  // The last bytes are its mbarrier's.
}

void offer_block_quantised(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  if (!block_quantised_b(problem)) return;
  const std::optional<int> a = input_of_a(problem);
  if (!a) return candidates.refuse(block_quantised_family, "needs a in memory");
  const bool uses_tensor_cores = gpu.version >= 80 && size_of(problem.inputs[*a].dtype) == 2;
  std::vector<Candidate> all;
  for (const BlockVariant& variant : block_variants) {
    if (variant.uses_tensor_cores != uses_tensor_cores) continue;
    all.push_back({.name = formatted("{}/{}x{},k{}", block_quantised_family, variant.tile_rows, variant.tile_columns(),
                                     variant.split_k),
                   .seconds = candidates.predict([&] { return block_quantised_seconds(gpu, problem, variant); }),
                   .tensor_cores = uses_tensor_cores,
                   .write = [variant](const KernelSpec& spec) {
                     return KernelSequence{{block_quantised_kernel(spec, variant)}};
                   }});
  }
  candidates.add_standby(all[1]);
  candidates.add_best(std::move(all), 4);
}

}  // namespace baton::cuda
