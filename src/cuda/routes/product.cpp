#include "cuda/routes/product.hpp"

#include "cuda/routes/repacking.hpp"
#include "cuda/routes/window.hpp"

namespace baton::cuda {
namespace {

constexpr double helper_latency = 1.5e-6;

// The rows in a band of the tile order (see tiles.cuh). The tiles that run together then cover about a square.
constexpr int band_rows = 2048;

// With a shorter k, the plain kernel rounds so few times that the tensor cores' truncation would be the larger error.
constexpr int64_t least_k_for_bf16x3 = 128;

int64_t batches_of(const Problem& problem) { return problem.as<Conv>() != nullptr ? 1 : product_size(problem).batch; }

bool is_aligned(const Operand& operand, int64_t elements) {
  return elements * size_of(operand.dtype) % full_alignment == 0;
}

bool needs_transposing(const Problem& problem, int source) {
  const auto* matmul = problem.as<Matmul>();
  if (matmul == nullptr || size_of(matmul->a.dtype()) == 2) return false;
  const std::optional<Matrix> matrix = matrix_of(problem, source);
  return matrix && !matrix->is_k_major;
}

std::optional<std::string> why_not_dtype(const Gpu& gpu, const Problem& problem) {
  if (auto reason = why_not_on_this_gpu(gpu, sources_of(problem).front()->dtype())) return reason;
  if (!needs_bf16x3(problem) || product_size(problem).k >= least_k_for_bf16x3) return std::nullopt;
  return formatted("f32 at full precision needs an inner size of at least {}", least_k_for_bf16x3);
}

bool has_aligned_pixels(const Problem& problem, const Conv& conv) {
  const std::optional<int> input = plain_input(conv.image);
  if (!input) return false;
  const Operand& image = problem.inputs[*input];
  return is_vector(image, full_alignment / size_of(image.dtype)) && is_aligned(image, conv.filter.shape.back());
}

Kernel split_k_reduce_kernel(const KernelSpec& spec, Location partials, const Operand& layout, int64_t split_k) {
  constexpr int threads = 128;
  const Dims& shape = spec.problem.shape;
  const int64_t rows = element_count(shape) / shape.back();
  const int width = std::min(vector_width(spec.problem.outputs.front().operand), 4);
  KernelWriter kernel{spec, "split_k_reduce"};
  kernel.setting("threads", threads);
  kernel.type("Accumulator", layout.dtype);
  kernel.pointer("partials", layout.dtype, partials);
  kernel.size("split_k", split_k);
  kernel.size("rows", rows);
  kernel.size("columns", shape.back());
  kernel.size("pitch", layout.strides[layout.rank() - 2]);
  kernel.divisor("vectors_in_row", ceil_div(shape.back(), width));
  kernel.reaches(reach_of(layout).last);
  ExprWriter outputs{kernel, "Outputs", {shape, {shape.size() - 1, 1}, width}};
  outputs.all_outputs();
  outputs.finish();
  return kernel.finish({ceil_div(rows * ceil_div(shape.back(), width), threads), threads});
}

/// Of the tensor cores' instruction. A Recurrence splits its state into parts of its weights' dtype.
std::pair<DType, DType> operand_dtypes(const Problem& problem) {
  const std::vector<const Source*> sources = sources_of(problem);
  return {sources[0]->dtype(), sources[problem.as<Recurrence>() != nullptr ? 0 : 1]->dtype()};
}

}  // namespace

std::string Tiling::label() const {
  std::string text = formatted("{}x{}", tile_m, tile_n);
  if (cluster_m * cluster_n > 1) text += formatted(",{}x{}", cluster_m, cluster_n);
  if (cluster_split_k > 1) text += formatted(",p{}", cluster_split_k);
  if (split_k > 1) text += formatted(",k{}", split_k);
  return text;
}

int number_after(std::string_view name, std::string_view prefix, int otherwise) {
  for (std::size_t at = name.find(prefix); at != std::string_view::npos; at = name.find(prefix, at + 1)) {
    int number = 0;
    const char* const first = name.data() + at + prefix.size();
    if (std::from_chars(first, name.data() + name.size(), number).ec == std::errc{} && number > 0) return number;
  }
  return otherwise;
}

Tiling Tiling::of_route(std::string_view name) {
  // Only the cluster's shape has a digit straight after a comma.
  const std::string_view options = name.substr(std::min(name.find(','), name.size()));
  return {.tile_m = number_after(name, "/", 0),
          .tile_n = number_after(name, "x", 0),
          .cluster_m = number_after(options, ",", 1),
          .cluster_n = number_after(options, "x", 1),
          .cluster_split_k = number_after(options, ",p", 1),
          .split_k = number_after(options, ",k", 1)};
}

bool Tiling::adopt_split_k_of(std::string_view wanted) {
  if (wanted.empty()) return true;
  const Tiling other = of_route(wanted);
  split_k = other.split_k;
  return other.tile_m == tile_m && other.tile_n == tile_n;
}

int64_t split_k_to_fill(const ProductSize& size, const Tiling& tiling, int64_t k_tiles, int64_t least_k_tiles,
                        int64_t blocks) {
  return std::max<int64_t>(std::min(blocks / (tiling.clusters(size) * tiling.cluster_size()), k_tiles / least_k_tiles),
                           1);
}

double split_k_seconds(const Gpu& gpu, const ProductSize& size, int64_t split_k) {
  if (split_k == 1) return 0;
  const double bytes = static_cast<double>(split_k * size.batch * size.m * size.n) * sizeof(float);
  return helper_latency + 2 * bytes / performance_of(gpu).bandwidth + static_cast<double>(split_k) * 20e-9;
}

void write_tiling(KernelWriter& kernel, const Tiling& tiling, const ProductSize& size, int64_t k_tiles,
                  bool is_windowed) {
  const Problem& problem = kernel.spec().problem;
  const auto* conv = problem.as<Conv>();
  kernel.flag("BATON_CONV", is_windowed);
  kernel.type("Accumulator", result_type(problem));
  kernel.setting("is_conv", conv != nullptr);
  kernel.setting("tile_m", tiling.tile_m);
  kernel.setting("tile_n", tiling.tile_n);
  kernel.size("m", size.m);
  kernel.size("n", size.n);
  kernel.size("k", size.k);
  kernel.size("batches", size.batch);
  kernel.size("k_tiles", k_tiles);
  kernel.size("tiles", tiling.clusters(size));
  const int band_height = band_rows / (tiling.tile_m * tiling.cluster_m);
  kernel.setting("band_height", band_height);
  kernel.size("whole_bands", tiling.clusters_down(size) / band_height);
  kernel.divisor("last_band_height", tiling.clusters_down(size) % band_height);
  kernel.divisor("clusters_in_band", band_height * tiling.clusters_across(size));
  kernel.divisor("clusters_in_product", tiling.clusters_down(size) * tiling.clusters_across(size));
  kernel.divisor("batch_divisor", size.batch);
  kernel.divisor("shares", tiling.split_k * tiling.cluster_split_k);
  if (!is_windowed) return;
  write_window(kernel, conv->window, conv->image.shape, conv->image_dilation);
  kernel.size("group_channels", conv->filter.shape.back());
  kernel.divisor("depth", conv->filter.shape.back());
}

IndexSpace output_space(const Problem& problem, int max_width) {
  const Operand& output = problem.outputs.front().operand;
  const auto* conv = problem.as<Conv>();
  const int row_axes = conv != nullptr && output.shape == problem.shape ? 3 : 1;
  const int width = vector_width(output, conv != nullptr && conv->groups > 1 ? product_size(problem).n : 0);
  return {output.shape, {output.rank() - row_axes - 1, row_axes, 1}, std::min(width, max_width)};
}

void write_outputs(KernelWriter& kernel, int max_width) {
  const IndexSpace space = output_space(kernel.spec().problem, max_width);
  const Dims& strides = kernel.spec().problem.outputs.front().operand.strides;
  const bool is_transposed = strides.back() > 1 && strides[strides.size() - 2] == 1;
  kernel.setting("has_transposed_outputs", is_transposed && kernel.spec().form != Form::standby);
  ExprWriter outputs{kernel, "Outputs", space};
  outputs.all_outputs();
  outputs.finish();
}

KernelSpec split_k_spec(KernelSequence& sequence, const KernelSpec& spec, int64_t split_k) {
  const int64_t m = product_size(spec.problem).m;
  const int64_t columns = spec.problem.shape.back();
  const int64_t pitch = round_up(columns, 8);
  const DType dtype = result_type(spec.problem);
  const Operand partials{{{split_k * batches_of(spec.problem), m, columns}, {m * pitch, pitch, 1}}, dtype};

  KernelSpec partial = spec;
  partial.problem.outputs = {{Expr::result(0, dtype), partials}};
  partial.places.resize(spec.problem.inputs.size());
  partial.places.push_back(sequence.workspace.reserve(partials.shape[0] * m * pitch * size_of(dtype)));
  return partial;
}

void add_product(KernelSequence& sequence, const KernelSpec& spec, int64_t split_k,
                 const std::function<Kernel(const KernelSpec&)>& write) {
  if (split_k == 1) return sequence.kernels.push_back(write(spec));
  const KernelSpec partial = split_k_spec(sequence, spec, split_k);
  sequence.kernels.push_back(write(partial));
  sequence.kernels.push_back(
      split_k_reduce_kernel(spec, partial.places.back(), partial.problem.outputs[0].operand, split_k));
}

std::optional<Matrix> matrix_of(const Problem& problem, int source) {
  const std::optional<int> input = plain_input(*sources_of(problem)[source]);
  if (!input || problem.inputs[*input].alignment < full_alignment) return std::nullopt;
  const Operand& operand = problem.inputs[*input];
  if (problem.as<Conv>() != nullptr) {
    if (merged_stride(operand, 1, 4) != 1 || !is_aligned(operand, operand.strides[0])) return std::nullopt;
    return Matrix{*input, true, operand.strides[0]};
  }
  const int k_axis = operand.rank() - 1 - source;
  const int line_axis = operand.rank() - 2 + source;
  for (const int inner : {k_axis, line_axis}) {
    bool is_matrix = true;
    for (int axis = 0; axis < operand.rank(); ++axis) {
      const int64_t stride = operand.strides[axis];
      is_matrix &= operand.shape[axis] == 1 || (axis == inner ? stride == 1 : is_aligned(operand, stride));
    }
    if (is_matrix) return Matrix{*input, inner == k_axis, operand.strides[k_axis + line_axis - inner]};
  }
  return std::nullopt;
}

std::optional<std::string> why_not_on_this_gpu(const Gpu& gpu, DType dtype) {
  using enum DType;
  constexpr auto first_versions = std::to_array<std::pair<DType, int>>(
      {{f16, 75}, {i8, 75}, {u8, 75}, {bf16, 80}, {f32, 80}, {f8e4m3, 89}, {f8e5m2, 89}});
  for (const auto& [known, version] : first_versions) {
    if (known != dtype) continue;
    if (gpu.version >= version) return std::nullopt;
    return formatted("{} needs compute capability {}.{}", dtype, version / 10, version % 10);
  }
  return formatted("does not take {}", dtype);
}

std::optional<std::string> why_not_tensor_cores(const Gpu& gpu, const Problem& problem) {
  if (std::optional<std::string> reason = why_not_dtype(gpu, problem)) return reason;
  if (product_size(problem).k == 0) return "needs an inner size";
  if (const auto* conv = problem.as<Conv>()) {
    if (is_image_dilated(*conv)) return "needs an image without dilation";
    if (!has_aligned_pixels(problem, *conv) || !matrix_of(problem, 1)) {
      return "needs plain channels-last sources, with a multiple of 16 bytes in each group's channels";
    }
  } else if (!matrix_of(problem, 0) || !matrix_of(problem, 1)) {
    return "needs plain sources whose rows are aligned to 16 bytes";
  }
  return std::nullopt;
}

bool needs_bf16x3(const Problem& problem) {
  return sources_of(problem).front()->dtype() == DType::f32 &&
         (problem.precision == Precision::f32 || problem.as<Attention>() != nullptr);
}

std::optional<Repacking> k_major_copy(const Gpu& gpu, const Problem& problem, int source) {
  if (why_not_dtype(gpu, problem) || !needs_transposing(problem, source)) return std::nullopt;
  const int input = matrix_of(problem, source)->input;
  const Operand& operand = problem.inputs[input];
  const int rank = operand.rank();

  // What is the same for every batch is copied once.
  Operand view = operand;
  for (int axis = 0; axis < rank - 2; ++axis) view.shape[axis] = view.strides[axis] == 0 ? 1 : view.shape[axis];
  Dims order = identity_axes(rank);
  if (source == 1) std::swap(order[rank - 2], order[rank - 1]);
  const auto k_axis = static_cast<int>(order.back());
  Dims padded = view.shape;
  padded[k_axis] = round_up(padded[k_axis], k_tile_bytes / size_of(view.dtype));
  Operand copy{{view.shape, dense_in_order(padded, order).strides}, view.dtype};
  for (int axis = 0; axis < rank; ++axis) copy.strides[axis] *= copy.shape[axis] == 1 ? 0 : 1;
  const char* const format = source == 0 ? "cuda k-major a" : "cuda k-major b";
  return Repacking{input, format, view, Expr::read(0, view.dtype), copy, {operand.shape, copy.strides}};
}

void make_k_major(KernelSequence& sequence, KernelSpec& spec) {
  for (const int source : {0, 1}) {
    if (const auto repacking = k_major_copy(spec.gpu, spec.problem, source)) repack(sequence, spec, *repacking);
  }
}

double make_k_major_seconds(const Gpu& gpu, const Problem& problem) {
  double seconds = 0;
  for (const int source : {0, 1}) {
    if (!needs_transposing(problem, source)) continue;
    const Operand& operand = problem.inputs[matrix_of(problem, source)->input];
    const auto bytes = static_cast<double>(reach_of(operand).last * size_of(operand.dtype));
    if (!operand.constant) seconds += helper_latency + 2 * bytes / performance_of(gpu).bandwidth;
  }
  return seconds;
}

void write_elements(KernelWriter& kernel) {
  const auto [a, b] = operand_dtypes(kernel.spec().problem);
  kernel.type("ElementA", a);
  kernel.type("ElementB", b);
  kernel.macro("BATON_ACCUMULATOR", is_floating(a) ? "\"+f\"" : "\"+r\"");
  kernel.flag("BATON_BF16X3", needs_bf16x3(kernel.spec().problem) && kernel.spec().gpu.version >= 80);
}

std::string instruction_types(const Problem& problem) {
  constexpr std::array<std::string_view, all_dtypes.size()> names{"f64",  "tf32", "f16", "bf16", "e4m3",
                                                                  "e5m2", "s64",  "s32", "s8",   "u8"};
  if (needs_bf16x3(problem)) return "f32.bf16.bf16";
  const auto [a, b] = operand_dtypes(problem);
  return formatted("{}.{}.{}", is_floating(a) ? "f32" : "s32", names[static_cast<int>(a)], names[static_cast<int>(b)]);
}

int instruction_depth(const Problem& problem) {
  return 32 / size_of(needs_bf16x3(problem) ? DType::bf16 : sources_of(problem).front()->dtype());
}

void write_warp_mma(KernelWriter& kernel) {
  write_elements(kernel);
  const std::string types = instruction_types(kernel.spec().problem);
  // Turing's instructions take half as much of k, and those for integers half the rows too.
  const bool is_turing = kernel.spec().gpu.version < 80;
  const int rows = is_turing && types.starts_with("s32") ? 8 : 16;
  const int depth = instruction_depth(kernel.spec().problem) / (is_turing ? 2 : 1);
  kernel.macro("BATON_MMA",
               kernel.text("\"mma.sync.aligned.m{}n8k{}.row.col.{}.{}\"", rows, depth, types, types.substr(0, 3)));
}

}  // namespace baton::cuda
