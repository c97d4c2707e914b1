#include "cuda/routes/own.hpp"

#include <cmath>

#include "problem/cost.hpp"

namespace baton::cuda {
namespace {

// Most functions are one instruction, and a few are dozens.
constexpr double instructions_per_function = 3;

// Rough times of the other forms, as multiples of the general form's. A standby without tensor cores is not vectorised.
constexpr double specialised_share = 0.95;
constexpr double tensor_standby_share = 1.3;
constexpr double scalar_standby_share = 4;

// This factor covers the error of the predictions.
constexpr double most_behind = 1.5;

struct Family {
  std::string_view name;  ///< Empty if its candidates are those of other families.
  bool (*takes)(const Problem&);
  void (*offer)(const Gpu&, const Problem&, Candidates&);
};

template <class... Cores>
bool is_any_of(const Problem& problem) {
  return ((problem.as<Cores>() != nullptr) || ...);
}

template <class Follower>
bool is_chain_with(const Problem& problem) {
  return problem.as<Chain>() != nullptr && std::holds_alternative<Follower>(problem.as<Chain>()->follower);
}

// A family prunes its candidates against those of the families before it.
constexpr auto families = std::to_array<Family>({
    {"cuda.map", is_any_of<Map>, offer_map},
    {"cuda.reduce", is_any_of<Reduce>, offer_reduce},
    {"cuda.pool", is_any_of<Pool>, offer_pool},
    {"cuda.block_quantised", is_any_of<Matmul>, offer_block_quantised},
    {"cuda.block_wgmma", is_any_of<Matmul>, offer_block_wgmma},
    {"cuda.wgmma", is_any_of<Matmul, Conv>, offer_wgmma},
    {"cuda.mma", is_any_of<Matmul, Conv>, offer_mma},
    {"cuda.stem", is_any_of<Conv>, offer_stem},
    {"cuda.grouped", is_any_of<Conv>, offer_grouped},
    {"cuda.depthwise", is_any_of<Conv>, offer_depthwise},
    {"cuda.planes", is_any_of<Conv>, offer_planes},
    {"cuda.plain", is_any_of<Matmul, Conv>, offer_plain},
    {"cuda.matvec", is_any_of<Matmul>, offer_matvec},
    {"cuda.dots", is_any_of<Matmul, Conv>, offer_dots},
    {"cuda.attention_wgmma", is_any_of<Attention>, offer_attention_wgmma},
    {"cuda.attention", is_any_of<Attention>, offer_attention},
    {"cuda.attention_decode", is_any_of<Attention>, offer_attention_decode},
    {"cuda.scan", is_any_of<PrefixScan>, offer_scan},
    {"cuda.sort", is_any_of<Sort>, offer_sort},
    {"cuda.scatter", is_any_of<Scatter>, offer_scatter},
    {"cuda.recurrence", is_any_of<Recurrence>, offer_recurrence},
    {"cuda.pooled_stem", is_chain_with<Pool>, offer_pooled_stem},
    {"cuda.matvec", is_chain_with<Matmul>, offer_matvec},
    {"", is_chain_with<Attention>, offer_attention_chain},
    {"cuda.slices", is_chain_with<Reduce>, offer_split_k_chain},
});

std::string_view suffix_of(Form form) {
  return form == Form::specialised ? ",fixed" : form == Form::standby ? ",any" : "";
}

}  // namespace

std::string Candidate::route_name() const { return name + std::string{suffix_of(form)}; }

void Candidates::add(Candidate candidate) {
  if (is_general_only && candidate.form == Form::specialised) return;
  if (wanted.empty() || (candidate.name == wanted && candidate.form == wanted_form))
    all.push_back(std::move(candidate));
}

void Candidates::add_both_forms(Candidate candidate) {
  add(candidate);
  candidate.form = Form::specialised;
  candidate.seconds *= specialised_share;
  add(std::move(candidate));
}

void Candidates::add_standby(Candidate candidate) {
  candidate.form = Form::standby;
  candidate.seconds *= candidate.tensor_cores ? tensor_standby_share : scalar_standby_share;
  add(std::move(candidate));
}

void Candidates::add_best(std::vector<Candidate> ranked, std::size_t count) {
  if (wanted.empty()) keep_best(ranked, count);
  for (Candidate& candidate : ranked) add_both_forms(std::move(candidate));
}

bool Candidates::is_worth_a_trial(double seconds) const {
  return std::ranges::all_of(all, [&](const Candidate& other) { return seconds < most_behind * other.seconds; });
}

void keep_best(std::vector<Candidate>& candidates, std::size_t count) {
  std::ranges::stable_sort(candidates, {}, &Candidate::seconds);
  candidates.resize(std::min(candidates.size(), count));
}

void add_large_l1_variants(const Gpu& gpu, std::vector<Candidate>& candidates, double share) {
  constexpr double lost_overlap = 1e-6;
  if (!gpu.has_pdl()) return;
  for (std::size_t number = 0, count = candidates.size(); number < count; ++number) {
    Candidate variant = candidates[number];
    variant.name += ",l1";
    variant.seconds = (variant.seconds * share) + lost_overlap;
    variant.write = [write = std::move(variant.write)](KernelSpec spec) {
      KernelSequence sequence = write(std::move(spec));
      sequence.kernels.back().source.prefers_l1 = true;
      sequence.kernels.back().key ^= hash64("l1");  // The carve-out belongs to a loaded module.
      return sequence;
    };
    candidates.push_back(std::move(variant));
  }
}

double overlapped(std::initializer_list<double> times, double power) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

double streaming_seconds(const Gpu& gpu, const Problem& problem) {
  const Cost cost = cost_of(problem);
  const Performance performance = performance_of(gpu);
  return kernel_latency + std::max(cost.bytes / performance.bandwidth,
                                   cost.scalar_operations * instructions_per_function / performance.scalar_rate);
}

Candidates own_candidates(const Gpu& gpu, const Problem& problem, std::string_view wanted, bool is_general_only) {
  Candidates candidates{.wanted = wanted, .is_general_only = is_general_only};
  for (const Form form : {Form::specialised, Form::standby}) {
    if (!wanted.ends_with(suffix_of(form))) continue;
    candidates.wanted.remove_suffix(suffix_of(form).size());
    candidates.wanted_form = form;
  }
  for (const Family& family : families) {
    if (family.takes(problem) && (family.name.empty() || candidates.wants_family(family.name)))
      family.offer(gpu, problem, candidates);
  }
  return candidates;
}

}  // namespace baton::cuda
