// GraphVariant: a graph that has been imported and optimised, for all the sizes at which its guards hold.
#pragma once

#include "graph/engine/append_in_place.hpp"
#include "graph/engine/arena_layout.hpp"
#include "graph/engine/input_signature.hpp"
#include "graph/recording/recorded_graph.hpp"
#include "routing/router.hpp"

namespace baton {

/// Steps that share one launcher, as the layers of a transformer do. Binding sizes costs the same for a group as for
/// one step.
struct LaunchGroup {
  std::vector<int> steps;
  /// The launcher of a user's kernel, a copy, a fill or a step with nothing to do. Null for a Problem.
  std::shared_ptr<const Selection> command;
  Preference preference;
  /// Its sources' rows are aligned alike at all sizes, so a route that needs alignment takes all sizes or none.
  bool keeps_alignment = false;
  std::vector<SymInt> free_sizes;  ///< All that its problem depends on.
  SymInt bytes_moved;              ///< What each step reads and writes.

  bool is_fixed() const { return free_sizes.empty(); }
};

/// What a variant's explicit nodes do to the caller's memory.
struct SideEffects {
  ByteRanges written;
  ByteRanges touched;
  std::map<int, Access> externals;  ///< By array.
  std::multimap<std::string, DType> parameters;
  bool writes_externals = false;
  bool has_user_kernels = false;

  /// Whether a second run could differ from the first, so that it can't be repeated for a timing or after a failure.
  bool any() const { return writes_externals || has_user_kernels; }
  /// Throws unless some kernel has a parameter of that name which can hold `value`.
  void check_parameter(const std::string& name, const Scalar& value) const;
};

/// It is immutable, and any thread may read it. Read its sizes only through SizeValues: the other functions of a SymInt
/// write to the ShapeEnv.
struct GraphVariant {
  /// Traces `graph` in `order` at the signature's sizes, and runs the passes. Throws NeedsValues and NeedsCapacity.
  GraphVariant(const RecordedGraph& graph, std::span<const int> order, const InputSignature& signature,
               const GraphOptions& options, const Device& device);

  bool has_free_sizes() const { return env.variable_count() > 0; }
  /// Whether it appends to a state, so that no shape comes twice in a row.
  bool appends() const;
  /// The cache's new length, if these sizes are a decoding step: each append adds one position to a past that is not
  /// empty.
  std::optional<int64_t> decoded_length(const SizeValues& sizes) const;
  /// The inputs of a decoding step, as they would be `steps` steps later.
  InputLayouts steps_later(std::span<const Port> ports, InputLayouts step, int64_t steps) const;
  /// Throws NeedsCapacity unless each append fits at these sizes.
  void check_capacity(const SizeValues& sizes) const;
  /// The problem of a step at these sizes, with the alignment that its operands then have.
  Problem problem_at(int step, const SizeValues& sizes) const;

  std::string signature_key;
  ShapeEnv env{ShapeEnv::Mode::compile};
  std::vector<SymOperand> inputs;
  Program program;
  std::vector<InPlaceOutput> in_place;
  std::vector<bool> is_output_read;  ///< For each of the program's outputs, whether a step reads it.
  std::map<std::string, int> pass_counts;
  std::string structure;  ///< A digest of the steps' ops, which is the same in every process.

  std::vector<LaunchGroup> groups;
  std::vector<int> group_of_step;
  std::vector<int> place_in_group;  ///< For each step.
  std::vector<bool> does_work;      ///< For each step.
  int64_t launch_count = 0;
  std::vector<int> arena_arrays;       ///< The temporaries and scratch arrays that are in use.
  std::vector<LiveRange> live_ranges;  ///< For each of those, without its size.
  std::vector<int> place_in_arena;     ///< For each array, its place among those, or -1.
  SideEffects effects;
};

/// The steps over which each temporary and scratch array lives, by array.
std::map<int, LiveRange> live_ranges_of(const Program& program);

}  // namespace baton
