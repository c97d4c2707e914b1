// A small Matmul with the Reduce of its rows, such as a layer norm. The product uses split-K to fill the GPU. The
// Reduce's kernel then adds the partial sums and runs the product's epilogue, so split-K costs neither a cluster nor a
// kernel of its own.
//
// One kernel for both, with a cluster across whole rows, is slower, because too few blocks then do all the work. On an
// H100 it took 3.5 µs against 3.0 at 128x384x384, and 10.7 against 5.0 at 128x768x3072.
#include "cuda/routes/mma.hpp"
#include "cuda/routes/reduce.hpp"
#include "cuda/routes/wgmma.hpp"
#include "problem/chain.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view slices_family = "cuda.slices";

/// The follower, which in place of the link adds the partial sums that `split` writes and applies the product's
/// epilogue.
KernelSpec reduce_with_partials(const KernelSpec& chain, const KernelSpec& split) {
  KernelSpec spec = follower_spec(chain);
  Problem& problem = spec.problem;
  const int link = static_cast<int>(problem.inputs.size()) - 1;
  const Operand& sums = split.problem.outputs.front().operand;
  const std::vector<Location> outputs{spec.places.begin() + link + 1, spec.places.end()};
  spec.places.resize(problem.inputs.size());
  Expr total;
  for (int64_t slice = 0; slice < sums.shape[0]; ++slice) {
    const Expr part = add_input(problem, {{problem.shape, sums.strides.slice(1, 3)}, sums.dtype});
    total = slice == 0 ? part : total + part;
    spec.places.push_back({.offset = split.places.back().offset + (slice * sums.strides[0] * size_of(sums.dtype))});
  }
  const Output& stored = std::get<Chain>(chain.problem.kind).link;
  const Expr value = cast(rewrite(stored.value, result_as(total)), stored.operand.dtype);
  rewrite_values(problem, [&](const Expr& node) {
    return node.op() == Op::read && node.slot() == link ? std::optional{value} : std::nullopt;
  });
  spec.places = picked(spec.places, compact_inputs(problem));
  spec.places.insert(spec.places.end(), outputs.begin(), outputs.end());
  return spec;
}

std::vector<DeferredSplitK> wgmma_products(const Gpu& gpu, const Problem& product, const Candidates& candidates) {
  wgmma::ProblemTraits traits = wgmma::traits_of(gpu, product);
  traits.defers_split_k = true;
  traits.epilogue_instructions = 2;  // As for any plain store.
  std::vector<DeferredSplitK> all;
  for (const auto& [variant, form, seconds] : variants_to_offer(gpu, traits, candidates)) {
    all.push_back({variant.label(form), form, seconds, variant.tiling.split_k,
                   [traits, chosen = variant](const KernelSpec& spec) { return wgmma_kernel(spec, traits, chosen); }});
  }
  return all;
}

}  // namespace

void offer_split_k_chain(const Gpu& gpu, const Problem& chain, Candidates& candidates) {
  const Problem product = leader_of(chain);
  const bool is_hopper = gpu.version == 90;
  if (auto reason = (is_hopper ? wgmma::why_not : why_not_tensor_cores)(gpu, product))
    return candidates.refuse(slices_family, std::move(*reason));
  if (product.shape.size() != 2) return candidates.refuse(slices_family, "needs a single matrix");

  for (const DeferredSplitK& first : (is_hopper ? wgmma_products : mma::deferred_products)(gpu, product, candidates)) {
    const auto write = [first](const KernelSpec& whole) {
      KernelSequence made;
      KernelSpec spec = leader_spec(whole);
      make_k_major(made, spec);
      const KernelSpec split = split_k_spec(made, spec, first.split_k);
      made.kernels.push_back(first.write(split));
      add_reduce(made, reduce_with_partials(whole, split));
      return made;
    };
    candidates.add({formatted("{}/{}", slices_family, first.label), first.seconds + make_k_major_seconds(gpu, product),
                    first.form, true, write, 2 * launch_queueing_seconds});
  }
  if (candidates.all.empty()) candidates.refuse(slices_family, "needs a long k, and too few tiles to fill the GPU");
}

}  // namespace baton::cuda
