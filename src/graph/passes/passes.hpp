// The passes. Each rewrites a Program into one that gives the same results, and returns how many changes it made.
//
// Sizes are symbolic. A pass asks `known_equal`, `is_one` and `typical`, and not `==` or `<`: its decisions must not
// depend on which shape the graph met first, and a guard that it records could make the graph compile again.
#pragma once

#include <map>

#include "backend/backend.hpp"
#include "baton/graph.hpp"
#include "core/symbolic/shape_env.hpp"
#include "graph/ir/program.hpp"

namespace baton {

/// Corrects the mean of a decomposed norm, and keeps its statistics in f32. This is for correctness, so it always runs.
int stabilise_norms(Program& program);
/// Makes explicit the rounding of a 16-bit value that a discontinuous function reads, so that fusion keeps it.
int keep_roundings(Program& program);

/// Removes the steps whose results nothing uses.
int remove_dead_steps(Program& program);
/// Turns the results of steps that read only constants into constants.
int fold_constants(Program& program);
/// Common subexpression elimination, on whole steps.
int merge_duplicates(Program& program);

/// Dead store elimination: removes writes to real tensors and scratch arrays that are wholly overwritten before
/// anything reads them.
int remove_overwritten(Program& program);
/// Merges copies, or fills, that are adjacent in memory.
int coalesce(Program& program);

/// Moves a constant Pad of an image into the window of the convolution or pool that reads it.
int fold_padding(Program& program);
/// Drops a convolution's taps that always lie on the padding.
int trim_filters(Program& program);

/// Runs a 1×1 convolution before the Resize that enlarges its image, or after the average pool that shrinks its result.
int move_pointwise_convs(Program& program, bool is_host);
/// Turns a nearest Resize by a whole factor and the convolution after it into one transposed convolution.
int fold_upsampling(Program& program);

/// Makes one step of two that resize neighbouring axes with short filters.
int merge_resizes(Program& program);
/// Turns a transposed convolution into ordinary ones for the phases of its stride, and a Map that interleaves those.
int split_transposed_convs(Program& program);

/// Has the sums that read a leaky ReLU's input recover it from the result, so that only one of the two is stored.
int invert_leaky_relus(Program& program);

/// Turns a group or instance norm of a channels-last image into two Reduces for its statistics, and a Map.
int split_group_norms(Program& program, bool is_host);

/// Makes a step write directly into a graph output that is a plain copy of its whole result.
int write_outputs_directly(Program& program);

/// Gives each reader of a cast from 16 bits to f32 its own copy of that cast.
int repeat_widenings(Program& program);
/// Computes ranges and their concatenations inside the gathers that use them as indices.
int inline_index_arithmetic(Program& program, int depth);
/// Turns the concatenation in a rotary embedding into a view, so that the embedding fuses into one Map.
int rotate_by_strides(Program& program);
/// Moves a scale from a matmul's operands to its epilogue. `narrows` says that autocast will follow.
int lift_scales(Program& program, int depth, bool narrows);

/// Turns the slices and concatenations of a cyclic shift along any number of axes into one gather.
int merge_rolls(Program& program);
/// Splits a step's axes where it can then fuse with a neighbour that sees them split.
int unflatten_axes(Program& program);

/// `norms` are Reduces with short rows and an output for each element. Those also store a result that has other
/// readers.
enum class FuseInto : std::uint8_t { maps, reductions, norms };
/// Inlines Maps into the steps that read them. No step gets more than `depth` ops.
int fuse_maps(Program& program, FuseInto readers, int depth);
/// Whether an epilogue may store another axis innermost than its core did.
enum class Transposing : bool { wait, fuse };
/// Fuses a Map into the epilogue of the product, Pool, Reduce or Attention whose result it reads.
int fuse_epilogues(Program& program, int depth, Transposing transposing = Transposing::wait);
/// Fuses a Reduce with the Map or Reduce that reads it over the same rows.
int fuse_reductions(Program& program, int depth);
/// Fuses `softmax(f(q @ k)) @ v` into one Attention.
int fuse_attention(Program& program, int depth);
/// Gives a decomposed GELU or hard swish the form of the function of that name.
int recognise_activations(Program& program);
/// Removes an output's final cast where the store does the same rounding.
int drop_last_casts(Program& program);
/// Removes a copy in front of an Attention, which then reads the copy's source through strides.
int read_through_copies(Program& program);
/// Replaces an Attention's constant causal or sliding-window mask by a comparison of positions.
int recognise_band_masks(Program& program);
/// Computes a Map just once along the axes on which its result does not vary.
int shrink_broadcasts(Program& program);
/// Makes one Map of two appends to a state that follow each other.
int merge_appends(Program& program, int depth);
/// Horizontal (QKV) fusion: merges matmuls that share their input and differ only in constant weights and biases.
/// With `groups`, which has a number for each step, it merges only matmuls whose numbers are equal and not negative.
int fuse_horizontally(Program& program, int depth, std::span<const int> groups = {});
/// Merges the two products of a gated activation, if the product after it can compute that as its prologue. It must
/// come before any fusion.
int merge_gated_products(Program& program, int depth, const Backend& backend, const ShapeEnv& env);
/// Transposes the weights of each product that can then have a prologue.
int make_weights_k_major(Program& program, const Backend& backend, const ShapeEnv& env);

/// Makes Maps read the codes of a dequantised tensor. It must come before any fusion.
int inline_dequantisation(Program& program, int depth);
/// Computes the scales and zero points of dynamic quantisation in the epilogues of the integer products that use them.
int inline_scales(Program& program, int depth);
/// Makes a Reduce whose result has other readers too also write its quantised codes.
int quantise_in_norms(Program& program, int depth);
/// Makes one step of neighbouring Reduces that have the same reductions.
int merge_reductions(Program& program);
/// Folds the scales of a requantising product or sum into one factor for each of its integers.
int fold_requantisation(Program& program);

/// Collapses an epilogue's per-channel arithmetic into one scale and one shift, and folds the scale into the weights.
int fold_batch_norm(Program& program);
/// Computes ahead of time the parts of Exprs that depend on constants alone.
int hoist_constants(Program& program);
/// Runs f32 products in `precision`, and stores intermediates in it where that is safe, if the device gains by it.
int autocast(Program& program, Precision precision, const Performance& performance);
/// Makes the writer of a planar image that a convolution reads store it channels-last.
int store_channels_last(Program& program);
/// Makes the steps that compute a Concat's parts write them straight into its result.
int place_concat_parts(Program& program);

/// Makes a Chain of a product and the Reduce or Pool after it, if `backend` has a route for it.
int chain_followers(Program& program, int depth, const Backend& backend, const ShapeEnv& env);
/// The same for a product and the norm or Map before it, or an Attention and the Map of its queries. Outside a decoder,
/// only a product of block-quantised weights is chained.
int chain_prologues(Program& program, int depth, const Backend& backend, const ShapeEnv& env, bool is_decoder);
/// Whether `backend` has a route for the Matmul with a Map as its prologue.
bool takes_prologue(const SymProblem& product, const Backend& backend, const ShapeEnv& env);

/// Runs the passes that `options` leaves on, and gives each one's count by its name. A decoder mostly runs on one
/// token.
std::map<std::string, int> optimise(Program& program, const GraphOptions& options, const Backend& backend,
                                    const ShapeEnv& env, bool is_decoder = false);

}  // namespace baton
