// A product with few results, such as a matrix-vector product, as a Reduce with one row for each result. The operands
// go straight into registers, so it has less latency than a tiled kernel, and takes any dtypes and alignment.
#include "cuda/routes/product.hpp"
#include "cuda/routes/reduce.hpp"
#include "cuda/routes/window.hpp"
#include "problem/lower/lowered.hpp"
#include "problem/simplify.hpp"
#include "problem/slots.hpp"

namespace baton::cuda {
namespace {

constexpr std::string_view dots_family = "cuda.dots";

// Each operand is read once for each result, from caches that are this much faster than the memory on an H100.
constexpr double cache_speed_up = 1.3;

// On an H200: how much less latency it has than `kernel_latency`, and what it loses if an operand is not K-major, and
// so is loaded an element at a time.
constexpr double head_start = 0.5e-6;
constexpr double across_k = 0.8e-6;

/// The strides of a source's input over the product's axes, and then k.
Dims strides_over_k(const Problem& problem, int source, Dims strides) {
  const int last = strides.size() - 1;
  if (source == 0) {
    strides.insert(last, 0);
  } else if (problem.as<Conv>() != nullptr) {
    strides = {0, 0, 0, strides[0], strides[last]};
  } else {
    std::swap(strides[last - 1], strides[last]);
    strides.insert(last - 1, 0);
  }
  return strides;
}

Problem as_reduce(const Problem& problem) {
  const std::vector<const Source*> sources = sources_of(problem);
  Problem dots{Reduce{1, {{Combine::sum, sources[0]->value * sources[1]->value}}}, problem.shape, problem.inputs,
               problem.outputs};
  dots.shape.push_back(product_size(problem).k);
  for (const int source : {0, 1}) {
    for (const int slot : inputs_used_by({&sources[source]->value, 1})) {
      Operand& input = dots.inputs[slot];
      input = viewed(input, {dots.shape, strides_over_k(problem, source, input.strides)});
    }
  }
  for (const int slot : inputs_used_by(output_values(problem))) {
    dots.inputs[slot].shape = dots.shape;
    dots.inputs[slot].strides.push_back(0);
  }
  for (Output& output : dots.outputs) {
    output.operand.shape.push_back(1);
    output.operand.strides.push_back(0);
  }
  return simplify(std::move(dots));
}

double reducing_seconds(const Gpu& gpu, const Problem& dots) {
  const auto lies_across_k = [](const Operand& input) { return std::abs(input.strides.back()) > 1; };
  return reduce_overhead_seconds(gpu, dots) + (std::ranges::any_of(dots.inputs, lies_across_k) ? across_k : 0);
}

}  // namespace

void offer_dots(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  const auto refuse = [&](std::string reason) { candidates.refuse(dots_family, std::move(reason)); };
  const auto* conv = problem.as<Conv>();
  if (conv != nullptr && (!conv->window.is_one_to_one() || conv->groups > 1 || is_image_dilated(*conv)))
    return refuse("needs one group, and a window of one pixel");
  if (product_size(problem).k < 2 || problem.shape.size() == max_rank)
    return refuse(formatted("needs k above 1, and fewer than {} axes", max_rank));
  if (!std::ranges::all_of(all_values(problem), is_pointwise)) return refuse("needs Exprs without a gather");

  const double seconds = candidates.predict([&] {
    const double bytes = cost_of(problem).product_operations * size_of(sources_of(problem).front()->dtype());
    const double from_caches = kernel_latency + bytes / (cache_speed_up * performance_of(gpu).bandwidth);
    const double least = std::max(streaming_seconds(gpu, problem), from_caches) - head_start;
    // This bound rules out most products, which saves building the Reduce.
    return candidates.is_worth_a_trial(least) ? least + reducing_seconds(gpu, as_reduce(problem)) : least;
  });
  if (!candidates.is_worth_a_trial(seconds)) return refuse("is only quick with few results");
  const auto write = [](const KernelSpec& spec) {
    return reduce_kernels(spec.with(as_reduce(spec.problem), spec.places));
  };
  candidates.add_both_forms({.name = "cuda.dots/teams", .seconds = seconds, .write = write});
}

}  // namespace baton::cuda
