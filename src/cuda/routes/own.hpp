// The own kernels' families. Each looks at a problem and a GPU, and lists its candidates or says why it has none.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// What the driver takes of the host's time for one launch.
inline constexpr double launch_queueing_seconds = 3.5e-6;

/// From the end of one short kernel to the end of the next that depends on it, in a replay on an H100.
inline constexpr double kernel_latency = 1.3e-6;

struct Candidate {
  std::string name;  ///< As "cuda.mma/64x64". The other forms' routes have ",fixed" or ",any" after it.
  double seconds = 0;
  Form form = Form::general;
  bool tensor_cores = false;
  std::function<KernelSequence(KernelSpec)> write;
  double queueing_seconds = launch_queueing_seconds;
};

struct Candidates {
  std::vector<Candidate> all;
  std::vector<Refusal> refusals;

  void add(Candidate candidate) { all.push_back(std::move(candidate)); }
  void add_both_forms(Candidate candidate);
  void add_standby(Candidate candidate);
  /// Whether a route of another family that is predicted to take so long might beat these.
  bool is_worth_a_trial(double seconds) const;
  void refuse(std::string_view family, std::string reason) {
    refusals.push_back({std::string{family}, std::move(reason)});
  }
};

void offer_map(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_reduce(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_pool(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_depthwise(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_stem(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_plain(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_dots(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_mma(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_attention(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_pooled_stem(const Gpu& gpu, const Problem& chain, Candidates& candidates);
void offer_split_k_chain(const Gpu& gpu, const Problem& chain, Candidates& candidates);

/// Those of every family that the problem's kind has.
Candidates own_candidates(const Gpu& gpu, const Problem& problem);

void offer_own(Context& context, const Problem& problem, Offers& offers);

/// What a kernel takes that is bound by moving the problem's bytes or by evaluating its Exprs.
double streaming_seconds(const Gpu& gpu, const Problem& problem);

/// Puts another array in place of `input`: `value`, an Expr of input 0 seen as `view`, stored as `copy`. A constant is
/// packed once, and anything else is copied into the workspace at each launch. The caller updates the job's problem.
void rearrange(KernelSequence& sequence, KernelSpec& spec, int input, const Operand& view, const Expr& value,
               const Operand& copy);

}  // namespace baton::cuda
