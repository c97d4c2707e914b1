// A small Matmul with the Reduce of its rows, such as a layer norm. The product is cut into slices of k, to fill the
// GPU. The Reduce's kernel adds them and runs the product's epilogue, so that takes no cluster and no kernel of its
// own.
//
// One kernel for both, with a cluster across whole rows, is slower: too few blocks then do all the work. On an H100 it
// took 3.5 µs against 3.0 at 128x384x384, and 10.7 against 5.0 at 128x768x3072.
#include "cuda/routes/reduce.hpp"
#include "cuda/routes/wgmma.hpp"
#include "problem/chain.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view slices_family = "cuda.slices";

/// The follower, with the product's epilogue on the sum of the slices that `sliced` writes in place of the link.
Job adding_slices(const Job& chain, const Job& sliced) {
  Job job = follower_job(chain);
  Problem& problem = job.problem;
  const int link = static_cast<int>(problem.inputs.size()) - 1;
  const Operand& sums = sliced.problem.outputs.front().operand;
  const std::vector<Place> outputs{job.places.begin() + link + 1, job.places.end()};
  job.places.resize(problem.inputs.size());
  Expr total;
  for (int64_t slice = 0; slice < sums.shape[0]; ++slice) {
    const Expr part = add_input(problem, {{problem.shape, sums.strides.slice(1, 3)}, sums.dtype});
    total = slice == 0 ? part : total + part;
    job.places.push_back({.offset = sliced.places.back().offset + (slice * sums.strides[0] * size_of(sums.dtype))});
  }
  const Output& stored = std::get<Chain>(chain.problem.kind).link;
  const Expr value = cast(rewrite(stored.value, result_as(total)), stored.operand.dtype);
  rewrite_values(problem, [&](const Expr& node) {
    return node.op() == Op::read && node.slot() == link ? std::optional{value} : std::nullopt;
  });
  job.places = picked(job.places, compact_inputs(problem));
  job.places.insert(job.places.end(), outputs.begin(), outputs.end());
  return job;
}

}  // namespace

void offer_slices(const Gpu& gpu, const Problem& chain, Candidates& candidates) {
  const Problem product = product_of(chain);
  if (auto reason = wgmma::why_not(gpu, product)) return candidates.refuse(slices_family, std::move(*reason));
  if (product.shape.size() != 2) return candidates.refuse(slices_family, "needs a single matrix");

  wgmma::Work work = wgmma::work_of(gpu, product);
  work.leaves_slices = true;
  work.epilogue_instructions = 2;  // As for any plain store.
  for (const Form form : {Form::general, Form::specialised}) {
    for (const wgmma::Choice& choice : choose(gpu, work, form)) {
      const auto plan = [work, variant = choice.variant](const Job& whole) {
        Plan made;
        Job job = product_job(whole);
        make_k_major(made, job);
        const Job sliced = sliced_job(made, job, variant.tiling.slices);
        made.kernels.push_back(wgmma_kernel(sliced, work, variant));
        add_reduce(made, adding_slices(whole, sliced));
        return made;
      };
      candidates.add({formatted("{}/{}", slices_family, choice.variant.label()),
                      choice.seconds + make_k_major_seconds(gpu, product), form, true, plan,
                      2 * launch_queueing_seconds});
    }
  }
  if (candidates.all.empty()) candidates.refuse(slices_family, "needs a long k, and too few tiles to fill the GPU");
}

}  // namespace baton::cuda
