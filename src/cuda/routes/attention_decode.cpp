// The family of kernels/attention_decode.cu.
#include <bit>

#include "cuda/routes/attention.hpp"

namespace baton::cuda {
namespace attention_decode {
namespace {

constexpr std::string_view family = "cuda.attention_decode";

struct Variant {
  int threads;
  int keys_of_team;  ///< In each round.
};

constexpr auto variants = std::to_array<Variant>({{512, 4}, {256, 8}});

int64_t widest_head(const Problem& problem) {
  return std::max(problem.as<Attention>()->query.shape.back(), problem.shape.back());
}

int64_t vector_elements(const Problem& problem) {
  return full_alignment / size_of(problem.as<Attention>()->query.dtype());
}

int64_t team_of(const Problem& problem) {
  return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(widest_head(problem) / vector_elements(problem)));
}

int64_t query_count(const Problem& problem) { return element_count(problem.shape.slice(0, problem.shape.size() - 1)); }

KernelSequence kernels_of(const KernelSpec& spec, const Variant& variant) {
  const Problem& problem = spec.problem;
  const Attention& attention = *problem.as<Attention>();
  const Dims runs{problem.shape.size() - 2, 1, 1};
  KernelWriter kernel{spec, "attention_decode"};
  kernel.flag("BATON_SPLIT_KV", false);
  kernel.type("Element", attention.query.dtype());
  kernel.setting("threads", variant.threads);
  kernel.setting("keys_of_team", variant.keys_of_team);
  kernel.setting("team", team_of(problem));
  kernel.setting("key_size", attention.query.shape.back());
  kernel.setting("value_size", problem.shape.back());
  write_online_softmax(kernel, attention);
  kernel.size("n", attention.key.shape.back());
  kernel.divisor("row_divisor", problem.shape[problem.shape.size() - 2]);
  kernel.reaches(query_count(problem));
  write_head_addresses(kernel, runs, runs);
  write_source(kernel, "Score", {attention.score, attention.score_shape()}, runs);
  write_attention_outputs(kernel, {problem.shape, runs});
  return {{kernel.finish({query_count(problem), variant.threads})}};
}

double seconds_of(const Gpu& gpu, const Problem& problem, const Variant& variant) {
  constexpr double merging_seconds = 0.2e-6;
  constexpr double round_seconds = 0.75e-6;
  const int64_t keys_in_round = variant.threads / team_of(problem) * variant.keys_of_team;
  const auto rounds = static_cast<double>(ceil_div(problem.as<Attention>()->key.shape.back(), keys_in_round));
  const auto waves = static_cast<double>(ceil_div(query_count(problem), gpu.multiprocessors));
  return std::max(kernel_latency + waves * (merging_seconds + rounds * round_seconds), streaming_seconds(gpu, problem));
}

std::optional<std::string> why_not(const Problem& problem) {
  if (auto reason = why_not_flash_attention(problem)) return reason;
  const int64_t width = vector_elements(problem);
  if (problem.as<Attention>()->query.shape.back() % width != 0 || problem.shape.back() % width != 0 ||
      team_of(problem) > warp_size) {
    return formatted("needs heads of a multiple of {} elements, up to {}", width, width * warp_size);
  }
  return std::nullopt;
}

}  // namespace
}  // namespace attention_decode

void offer_attention_decode(const Gpu& gpu, const Problem& problem, Candidates& candidates) {
  using namespace attention_decode;
  if (auto reason = why_not(problem)) return candidates.refuse(family, std::move(*reason));
  if (!candidates.is_worth_a_trial(candidates.predict([&] { return seconds_of(gpu, problem, variants.front()); })))
    return candidates.refuse(family, "is only quick with few queries and keys");
  for (const Variant& variant : variants) {
    candidates.add_both_forms({.name = formatted("{}/{}", family, variant.threads),
                               .seconds = candidates.predict([&] { return seconds_of(gpu, problem, variant); }),
                               .write = [variant](const KernelSpec& spec) { return kernels_of(spec, variant); }});
  }
}

}  // namespace baton::cuda
