// The route that takes every product: a dot product for each element of the output.
#include "metal/routes/product.hpp"

namespace baton::metal {

Variant dot_variant(const Gpu& gpu, const Problem& problem) {
  // Estimates, which only order the candidates until they are measured. Its loads are scalar, so they lose bandwidth
  // too.
  constexpr double share_of_peak = 0.04;
  constexpr double share_of_bandwidth = 0.6;
  const ProductSize size = product_size(problem);
  const bool is_conv = problem.as<Conv>() != nullptr;
  const auto [a_along_k, b_along_k] = orientation_of(problem);
  const RowLayout row_layout{gpu, element_count(problem.shape), size.k,
                             !is_conv && (size.n == 1 ? a_along_k : b_along_k)};
  const double seconds =
      product_seconds(gpu, problem, cost_of(problem).product_operations, share_of_peak, row_layout.threads());
  const double loading = cost_of(problem).bytes / (gpu.performance.bandwidth * share_of_bandwidth);
  return {"metal.dot", std::max(seconds, gpu.performance.launch_seconds + loading),
          [row_layout, is_conv](const Problem& same, Extents extents) {
            ShaderWriter writer{same, extents, RowLayout::group_size, row_layout.simd_width};
            writer.setting("batches_are_inner", is_conv);
            row_layout.write(writer);
            write_operands(writer, same, std::nullopt);
            return writer.finish("dot", {{row_layout.groups()}}, RowLayout::group_memory_bytes);
          }};
}

}  // namespace baton::metal
