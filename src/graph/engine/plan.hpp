// Plan: a variant bound to sizes and routes. Making one is the whole cost of a new shape.
//
// It keeps nothing for each step. A launch finds its addresses from the variant's steps and the offsets here, so making
// a plan takes time in proportion to the launch groups and the arrays.
#pragma once

#include "graph/engine/graph_variant.hpp"
#include "graph/engine/weight_store.hpp"

namespace baton {

/// One for each launch group.
using Selections = std::vector<std::shared_ptr<const Selection>>;

/// What differs from one run of a plan to the next.
struct Bindings {
  Address arena;
  std::span<const Address> ports;  ///< The inputs, and then the outputs.
  const decltype(RunOptions::parameters)& parameters;
};

/// The constants of one launch group, in the formats that its route reads.
struct GroupWeights {
  std::string formats;
  std::vector<Address> addresses;  ///< For each step in turn, for each of its inputs. A step adds its Ref's offset.
  std::vector<std::shared_ptr<const Weight>> held;
};

/// It is immutable, so any number of threads may launch it, each with an arena of its own.
class Plan {
 public:
  struct Resources {
    WeightStore& weights;
    std::optional<int64_t> memory_limit;
    /// Another plan of the variant, or null. Its weights are taken over where the formats agree.
    const Plan* weights_from = nullptr;
    /// As `stacking_order` gave it for nearby sizes. Without one, a tight placement is searched for.
    std::span<const int> stacking_order;
  };

  /// Throws OutOfMemory if the arena and all of the graph's weights would pass the limit.
  Plan(std::shared_ptr<const GraphVariant> variant, SizeValues sizes, Selections selections,
       const Resources& resources);

  const GraphVariant& variant() const { return *variant_; }
  const SizeValues& sizes() const { return sizes_; }
  const Selections& selections() const { return selections_; }
  const Selection& selection_of(int step) const { return *selections_[variant_->group_of_step[step]]; }
  int step_count() const { return static_cast<int>(variant_->program.steps.size()); }

  /// The graph's outputs, and then one for each index report.
  const std::vector<Operand>& outputs() const { return outputs_; }
  /// The variant's arrays, and then each step's workspace.
  std::span<const LiveRange> arena_contents() const { return arena_contents_; }
  const LiveRange& workspace_of(int step) const { return arena_contents_[variant_->arena_arrays.size() + step]; }
  int64_t arena_bytes() const { return arena_bytes_; }
  int64_t weight_bytes() const;
  int64_t bytes_moved() const { return bytes_moved_; }

  /// Where a step's operand lies, relative to the arena or port that holds it.
  int64_t offset_of(const Ref& ref) const;
  /// Sets the operands, scalars and workspace of `bound`.
  void bind_step(int step, const Bindings& bindings, BoundStep& bound) const;
  /// Queues the steps one by one, and calls `after_step` with the number of each.
  void launch_steps(const Bindings& bindings, Queue& queue, const std::function<void(int)>& after_step) const;

 private:
  void place_arrays(std::span<const int> order);
  void find_weights(const Resources& resources);
  Address address_of(int step, int slot, const Bindings& bindings) const;

  std::shared_ptr<const GraphVariant> variant_;
  SizeValues sizes_;
  Selections selections_;
  std::vector<std::shared_ptr<const GroupWeights>> weights_;
  std::vector<Operand> outputs_;
  std::vector<LiveRange> arena_contents_;
  int64_t arena_bytes_ = 0;
  int64_t bytes_moved_ = 0;
};

/// For each step, the earlier ones that it must follow: by the bytes that they touch, so that reuse of the arena adds
/// edges, and by the order that the user asked for. With `concurrency`, at most that many can run side by side.
Edges dependencies_of(const Plan& plan, std::optional<int> concurrency);

/// About what a plan or a bucket of `variant` takes on the host, for the bounds of their caches.
std::size_t host_bytes_of_a_plan(const GraphVariant& variant);

}  // namespace baton
