#include "cuda/routes/own.hpp"

#include "problem/cost.hpp"

namespace baton::cuda {
namespace {

// Most functions are one instruction, and a few are dozens.
constexpr double instructions_per_function = 3;

// What constant sizes save, roughly. It mostly ranks the two forms.
constexpr double specialised_share = 0.95;
constexpr double standby_share = 4;

// This factor covers the error of the predictions.
constexpr double most_behind = 1.5;

constexpr std::array<std::string_view, 3> form_suffixes{"", ",fixed", ",any"};

}  // namespace

void Candidates::add_both_forms(Candidate candidate) {
  add(candidate);
  candidate.form = Form::specialised;
  candidate.seconds *= specialised_share;
  add(std::move(candidate));
}

void Candidates::add_standby(Candidate candidate) {
  candidate.form = Form::standby;
  candidate.seconds *= standby_share;
  add(std::move(candidate));
}

bool Candidates::is_worth_a_trial(double seconds) const {
  return std::ranges::all_of(all, [&](const Candidate& other) { return seconds < most_behind * other.seconds; });
}

double streaming_seconds(const Gpu& gpu, const Problem& problem) {
  const Cost cost = cost_of(problem);
  const Performance performance = performance_of(gpu);
  return kernel_latency + std::max(cost.bytes / performance.bandwidth,
                                   cost.scalar_operations * instructions_per_function / performance.scalar_rate);
}

Candidates own_candidates(const Gpu& gpu, const Problem& problem) {
  Candidates candidates;
  const auto ask = [&](auto... families) { (families(gpu, problem, candidates), ...); };
  if (problem.as<Map>() != nullptr) ask(offer_map);
  if (problem.as<Reduce>() != nullptr) ask(offer_reduce);
  if (problem.as<Pool>() != nullptr) ask(offer_pool);
  if (problem.as<Matmul>() != nullptr) ask(offer_wgmma, offer_mma, offer_plain, offer_dots);
  if (problem.as<Conv>() != nullptr) ask(offer_wgmma, offer_mma, offer_stem, offer_depthwise, offer_plain, offer_dots);
  if (problem.as<Attention>() != nullptr) ask(offer_attention);
  if (const auto* chain = problem.as<Chain>())
    ask(std::holds_alternative<Pool>(chain->follower) ? offer_pooled_stem : offer_split_k_chain);
  return candidates;
}

void offer_own(Context& context, const Problem& problem, Offers& offers) {
  if (const std::optional<std::string> reason = Library<Nvrtc>::why_missing()) {
    return offers.refuse("cuda", "own kernels need NVRTC: " + *reason);
  }
  Candidates candidates = own_candidates(context.gpu(), problem);
  offers.refusals.insert(offers.refusals.end(), candidates.refusals.begin(), candidates.refusals.end());
  const auto shared = std::make_shared<const Problem>(problem);
  for (Candidate& candidate : candidates.all) {
    const auto write = [&context, shared, form = candidate.form, make = std::move(candidate.write)] {
      return make(spec_for(context.gpu(), *shared, form));
    };
    const auto is_ready = [&context, write] {
      const KernelSequence made = write();
      return std::ranges::none_of(made.sources(),
                                  [&](const KernelSource* one) { return context.needs_compiling(*one); });
    };
    offers.add({.name = formatted("{}{}", candidate.name, form_suffixes.at(static_cast<int>(candidate.form))),
                .predicted_seconds = candidate.seconds,
                .queueing_seconds = candidate.queueing_seconds,
                .tensor_cores = candidate.tensor_cores,
                .specialised = candidate.form == Form::specialised,
                .standby = candidate.form == Form::standby,
                .is_ready = is_ready,
                .prepare = [&context, write] { return prepare(context, write()); }});
  }
}

}  // namespace baton::cuda
