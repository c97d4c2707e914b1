// What the two families of flash attention share: the host's side of kernels/attention_tiles.cuh, and the kernels that
// run before and after theirs.
#pragma once

#include "backend/attention_masks.hpp"
#include "cuda/routes/product.hpp"

namespace baton::cuda {

/// Ways to run a kernel that are part of a route's name, since each changes its source.
struct AttentionOptions {
  bool packs_heads = false;      ///< "gqa": heads that share their keys share a tile's rows too.
  bool splits_keys = false;      ///< "split": split-KV.
  bool summarises_mask = false;  ///< "summary": a pre-pass finds the flags of each tile.
  bool is_dynamic = false;       ///< "dynamic": persistent blocks claim their tiles from a counter.

  std::string label() const;

  /// Those that a route's name has.
  static AttentionOptions named_in(std::string_view route);
};

/// A kernel's tile of scores.
struct AttentionTile {
  int tile_m = 0;
  int tile_n = 0;
  int64_t slots = 0;  ///< How many the GPU works on at once.
  bool is_persistent = false;
  bool has_lazy_softmax = false;  ///< See kernels/online_softmax.cuh.
};

/// An Attention cut into tiles.
struct AttentionTiling : AttentionTile, AttentionOptions {
  AttentionTiling(const Problem& problem, const AttentionTile& tile, const AttentionOptions& options);

  int64_t row_tiles() const { return ceil_div(m, tile_m); }
  int64_t key_tiles() const { return ceil_div(n, tile_n); }
  int64_t tiles() const { return batches * row_tiles() * splits; }

  /// How a kernel's Points count through the axes of the queries, the scores and the outputs.
  Dims runs() const { return {batch_axes, packs_heads ? 2 : 1, 1}; }

  int batch_axes;
  int64_t batches, m, n, key_size, value_size;
  int64_t splits = 1;
};

/// The tilings of a problem that are worth offering, and what the models of both families know of their times.
class AttentionPlanner {
 public:
  /// Nothing is analysed or predicted if `candidates` wants one route.
  AttentionPlanner(const Gpu& gpu, const Problem& problem, const Candidates& candidates);

  /// Each combination of options that might pay for such tiles, or else just the one that is wanted.
  std::vector<AttentionTiling> tilings(const AttentionTile& tile) const;

  /// The key tiles that one piece of work is expected to visit. A mask that differs from row to row is taken to be
  /// causal, and any other to hide nothing.
  struct Steps {
    double mean;
    double most;
    double masked;     ///< Of the mean, those that need the masks.
    bool loads_masks;  ///< Whether those read a tensor, and not just positions or the summary's bits.
  };
  Steps steps_of(const AttentionTiling& tiling) const;

  /// What it takes to move the operands, and the keys and values again where they fall out of the cache.
  double memory_seconds(const AttentionTiling& tiling) const;

  /// Completes a kernel in which all that attention_tiles.cuh needs is declared. Its outputs lie in `outputs`, whose
  /// width is for it to choose.
  using Completer = std::function<Geometry(KernelWriter& kernel, IndexSpace outputs)>;

  /// The candidate that runs kernels/KERNEL.cu, with its helper kernels. `model` gives its seconds without those.
  Candidate candidate(const AttentionTiling& tiling, const std::string& name, const char* kernel, Completer complete,
                      const std::function<double()>& model) const;

 private:
  double helper_seconds(const AttentionTiling& tiling) const;

  const Gpu& gpu_;
  const Problem& problem_;
  const Candidates& candidates_;
  std::optional<AttentionMasks> masks_;
  double bytes_ = 0;
};

/// Adds all in the general form, and the `specialised` that are predicted fastest in that form too.
void add_ranked(Candidates& candidates, std::vector<Candidate> all, std::size_t specialised);

/// Source 0, 1 or 2 with its last two axes as [rows, head], where a key is a row too.
Operand heads_of(const Problem& problem, int source);

/// Otherwise the warp-level kernel multiplies with f32 instructions, as it must for f32 and bf16 on Turing.
bool attends_on_tensor_cores(const Gpu& gpu, const Problem& problem);

/// Why neither family can take the problem.
std::optional<std::string> why_not_flash_attention(const Problem& problem);

/// Declares the settings of kernels/online_softmax.cuh.
void write_online_softmax(KernelWriter& kernel, const Attention& attention);

/// Declares `NAME_inner` and `NAME_extent`, with which `batch_position` finds a batch along the axes from `first`
/// up to `last`.
void write_batch_run(KernelWriter& kernel, const Name& name, const Dims& batch_shape, int first, int last);

/// Defines QuerySource, KeySource and ValueSource, which give addresses, and the spec's prologue if it has one.
void write_head_addresses(KernelWriter& kernel, const Dims& query_runs, const Dims& key_runs);

void write_attention_outputs(KernelWriter& kernel, const IndexSpace& space);

}  // namespace baton::cuda
