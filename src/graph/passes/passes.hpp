// The passes. Each rewrites a Program into one that gives the same results, and returns how many changes it made.
//
// Sizes are symbolic. A pass asks `known_equal`, `is_one` and `typical`, and not `==` or `<`: it must decide alike
// whichever shape the graph met first, and a guard that it records could make the graph compile again.
#pragma once

#include <map>

#include "backend/backend.hpp"
#include "baton/graph.hpp"
#include "core/symbolic/shape_env.hpp"
#include "graph/ir/program.hpp"

namespace baton {

/// Corrects the mean of a decomposed norm, and keeps its statistics in f32. It is no optimisation, so it always runs.
int stabilise_norms(Program& program);
/// Makes explicit the rounding of a 16-bit value that a discontinuous function reads, so that fusion keeps it.
int keep_roundings(Program& program);

/// Removes the steps whose results nothing uses.
int remove_dead_steps(Program& program);
/// Turns the results of steps that read only constants into constants.
int fold_constants(Program& program);
/// Computes once what two steps compute alike.
int merge_duplicates(Program& program);

/// Removes the writes to real tensors and scratch arrays that are wholly overwritten before anything reads them.
int remove_overwritten(Program& program);
/// Makes one of copies, or of fills, that are adjacent in memory.
int coalesce(Program& program);

/// Has a step write straight into an output, where that is a plain copy of all of its result.
int write_outputs_directly(Program& program);

/// Multiplies a product's result by a number, instead of its factor.
int lift_scales(Program& program, int depth);

enum class FuseInto : bool { maps, reductions };
/// Computes Maps inside the steps that read them. No step gets more than `depth` ops.
int fuse_maps(Program& program, FuseInto readers, int depth);
/// Computes Maps inside the step with a core that they read from, on its way out.
int fuse_epilogues(Program& program, int depth);
/// Computes a Reduce inside the Map or Reduce that reads it over the same rows.
int fuse_reductions(Program& program, int depth);
/// Makes one step of `softmax(f(q @ k)) @ v`.
int fuse_attention(Program& program, int depth);
/// Leaves it to the store to round an output.
int drop_last_casts(Program& program);
/// Has an Attention read what a plain copy was made from.
int read_through_copies(Program& program);
/// Computes a Map just once along the axes on which its result does not vary.
int shrink_broadcasts(Program& program);
/// Makes one product of those that differ only in their constant columns.
int fuse_horizontally(Program& program, int depth);

/// Makes one scale and one shift of what an epilogue does to each channel, and moves the scale into the weights.
int fold_batch_norm(Program& program);
/// Computes ahead of time the parts of Exprs that depend on constants alone.
int hoist_constants(Program& program);
/// Multiplies f32 data in `precision`, and keeps it so between steps where that is safe, if the device gains by it.
int autocast(Program& program, Precision precision, const Performance& performance);
/// Makes a Chain of a product and the Reduce or Pool after it, if `backend` has a route for it. No pass may follow.
int chain_followers(Program& program, int depth, const Backend& backend, const ShapeEnv& env);

/// Runs the passes that `options` leaves on, and gives each one's count by its name.
std::map<std::string, int> optimise(Program& program, const GraphOptions& options, const Backend& backend,
                                    const ShapeEnv& env);

}  // namespace baton
