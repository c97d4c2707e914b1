// The families of Baton's own kernels. Each looks at a problem and a GPU, and lists its candidates or says why it has
// none.
#pragma once

#include "cuda/routes/kernel_writer.hpp"

namespace baton::cuda {

/// The host's time for one kernel launch.
inline constexpr double launch_queueing_seconds = 3.5e-6;

/// From the end of one short kernel to the end of the next that depends on it, in a replay on an H100.
inline constexpr double kernel_latency = 1.3e-6;

/// The first architecture whose blocks can form clusters.
inline constexpr int least_cluster_version = 90;

struct Candidate {
  std::string name;  ///< As "cuda.mma/64x64". The other forms' routes have ",fixed" or ",any" after it.
  double seconds = 0;
  Form form = Form::general;
  bool tensor_cores = false;
  std::function<KernelSequence(KernelSpec)> write;
  double queueing_seconds = launch_queueing_seconds;

  std::string route_name() const;
};

struct Candidates {
  /// If not empty, new sizes are being bound to the candidate of this name in `wanted_form`, and all others are
  /// dropped. A family must then add that one if it can run, however slow it is, and should skip its searches.
  std::string_view wanted;
  Form wanted_form = Form::general;
  bool is_general_only = false;  ///< Specialised forms are dropped, so their search can be skipped.

  std::vector<Candidate> all;
  std::vector<Refusal> refusals;

  bool wants(std::string_view name) const { return wanted.empty() || wanted == name; }
  bool wants_family(std::string_view family) const {
    return wants(family) || wanted.substr(0, wanted.find('/')) == family;
  }

  /// What `model` returns. Nobody reads the prediction of a wanted route, so that is 0.
  double predict(const auto& model) const { return wanted.empty() ? model() : 0; }

  void add(Candidate candidate);
  void add_both_forms(Candidate candidate);  ///< General and specialised.
  void add_standby(Candidate candidate);

  /// Adds the `count` of `ranked` that are predicted fastest, or else the wanted one, in both forms.
  void add_best(std::vector<Candidate> ranked, std::size_t count);

  /// Whether a route of another family that is predicted to take so long might beat these.
  bool is_worth_a_trial(double seconds) const;
  void refuse(std::string_view family, std::string reason) {
    refusals.push_back({std::string{family}, std::move(reason)});
  }
};

/// Keeps the `count` that are predicted fastest, in that order.
void keep_best(std::vector<Candidate>& candidates, std::size_t count);

/// For kernels without shared memory that load the same bytes several times. With PDL, all kernels leave L1 little
/// room, since two overlap only if they split it alike. So this adds a copy of each candidate, with ",l1" after its
/// name, that takes a large L1 instead, and `share` of the time.
void add_large_l1_variants(const Gpu& gpu, std::vector<Candidate>& candidates, double share);

void offer_map(const Gpu& gpu, const Problem& problem, Candidates& candidates);
/// The Map family's tiled variant. Returns whether it takes the problem.
bool offer_transpose(const Gpu& gpu, const Problem& problem, Candidates& candidates);
/// Its variant for a plain concatenation. Returns whether it takes the problem.
bool offer_concat(const Gpu& gpu, const Problem& problem, Candidates& candidates);
/// Its variants for Resize and the like. Returns whether they take the problem.
bool offer_resample(const Gpu& gpu, const Problem& problem, Candidates& candidates);
/// Its variants in which a thread takes the same columns of several rows.
void offer_map_rows(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_reduce(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_pool(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_depthwise(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_planes(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_grouped(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_stem(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_plain(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_dots(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_block_quantised(const Gpu& gpu, const Problem& problem, Candidates& candidates);
/// It also takes a Chain with a prologue.
void offer_matvec(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_block_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_mma(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_attention(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_attention_wgmma(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_attention_decode(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_scan(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_sort(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_scatter(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_recurrence(const Gpu& gpu, const Problem& problem, Candidates& candidates);
void offer_pooled_stem(const Gpu& gpu, const Problem& chain, Candidates& candidates);
void offer_attention_chain(const Gpu& gpu, const Problem& chain, Candidates& candidates);
void offer_split_k_chain(const Gpu& gpu, const Problem& chain, Candidates& candidates);

/// The general kernel of a simplified Map, for a route that needs one beside its own.
Kernel map_kernel(const KernelSpec& spec);

/// Those of every family that the problem's kind has, or just the one for the route named `wanted`.
Candidates own_candidates(const Gpu& gpu, const Problem& problem, std::string_view wanted = {},
                          bool is_general_only = false);

/// The time of work that is bound by several things, which overlap but not perfectly: their `power`-norm.
double overlapped(std::initializer_list<double> times, double power);

/// The time of a kernel that is bound by memory or by its elementwise arithmetic.
double streaming_seconds(const Gpu& gpu, const Problem& problem);

}  // namespace baton::cuda
