#include "graph/passes/passes.hpp"

#include <algorithm>

namespace baton {

std::map<std::string, int> optimise(Program& program, const GraphOptions& options, const Backend& backend,
                                    const ShapeEnv& env, bool is_decoder) {
  const Passes& passes = options.passes;
  const bool is_host = backend.description().is_host;
  // A route or family that the graph's options name is meant for unfused products, so no Chains are made then.
  const bool makes_chains = passes.fuse && (options.route.empty() || options.route == "own");
  const bool prepares_matvecs = makes_chains && is_decoder && !is_host;
  std::map<std::string, int> counts;
  // For the passes that most graphs have no use for.
  const auto count_if_any = [&](const char* name, int count) {
    if (count > 0) counts[name] = count;
  };
  if (passes.coalesce) {
    counts["remove_overwritten"] = remove_overwritten(program);
    counts["coalesce"] = coalesce(program);
  }
  if (passes.remove_dead_nodes) counts["remove_dead_nodes"] = remove_dead_steps(program);
  if (const int count = stabilise_norms(program); count > 0) {
    counts["stabilise_norms"] = count;
    if (passes.remove_dead_nodes) remove_dead_steps(program);  // The sums that became means.
  }
  if (passes.fold_constants) counts["fold_constants"] = fold_constants(program);
  if (passes.merge_duplicates) counts["merge_duplicates"] = merge_duplicates(program);
  if (passes.fuse) {
    count_if_any("inline_dequantisation", inline_dequantisation(program, options.fusion_depth));
    count_if_any("fold_padding", fold_padding(program));
    counts["trim_filters"] = trim_filters(program);
    count_if_any("move_pointwise_convs", move_pointwise_convs(program, is_host));
    count_if_any("fold_upsampling", fold_upsampling(program));
    // The CPU's col2im adds each product while it is still in the cache, which is faster than a second step.
    if (!is_host) {
      count_if_any("merge_resizes", merge_resizes(program));
      counts["split_transposed_convs"] = split_transposed_convs(program);
    }
    counts["split_group_norms"] = split_group_norms(program, is_host);
    // On the CPU, the longer epilogue costs as much as the step that it saves.
    if (!is_host) count_if_any("invert_leaky_relus", invert_leaky_relus(program));
    counts["write_outputs_directly"] = write_outputs_directly(program);
    counts["keep_roundings"] = keep_roundings(program);
    counts["lift_scales"] = lift_scales(program, options.fusion_depth, options.precision != Precision::f32);
    count_if_any("rotate_by_strides", rotate_by_strides(program));
    count_if_any("inline_index_arithmetic", inline_index_arithmetic(program, options.fusion_depth));
    count_if_any("repeat_widenings", repeat_widenings(program));
    count_if_any("merge_rolls", merge_rolls(program));
    if (prepares_matvecs)
      count_if_any("merge_gated_products", merge_gated_products(program, options.fusion_depth, backend, env));
    // The order matters. Epilogues go first: in `bn(conv(a)) + bn(conv(b))`, fusing Maps first would join both batch
    // norms to the sum, and only one convolution could take that. Epilogues run again once diamonds have become single
    // Maps. Maps go into Reduces last, since a Reduce recomputes an inlined Map in each of its passes.
    counts["fuse_epilogues"] = fuse_epilogues(program, options.fusion_depth);
    counts["fuse_maps"] = fuse_maps(program, FuseInto::maps, options.fusion_depth);
    counts["fuse_epilogues"] += fuse_epilogues(program, options.fusion_depth);
    counts["fuse_maps"] += fuse_maps(program, FuseInto::reductions, options.fusion_depth);
    const bool has_reductions = std::ranges::any_of(program.steps, &Step::is<Reduce>);
    counts["fuse_reductions"] = has_reductions ? fuse_reductions(program, options.fusion_depth) : 0;
    // A fusion can bring a flattened axis next to another step that sees it split.
    while (const int count = unflatten_axes(program)) {
      counts["unflatten_axes"] += count;
      counts["fuse_maps"] += fuse_maps(program, FuseInto::maps, options.fusion_depth);
      counts["fuse_epilogues"] += fuse_epilogues(program, options.fusion_depth);
      counts["fuse_maps"] += fuse_maps(program, FuseInto::reductions, options.fusion_depth);
    }
    // A transposition waits until now, since a later copy often undoes it.
    count_if_any("store_channels_last", store_channels_last(program));
    counts["fuse_epilogues"] += fuse_epilogues(program, options.fusion_depth, Transposing::fuse);
    counts["fuse_attention"] = has_reductions ? fuse_attention(program, options.fusion_depth) : 0;
    count_if_any("recognise_activations", recognise_activations(program));
    counts["drop_last_casts"] = drop_last_casts(program);
    counts["read_through_copies"] =
        std::ranges::any_of(program.steps, &Step::is<SymAttention>) ? read_through_copies(program) : 0;
    // The CPU reads a mask faster than it compares positions, and skips the same keys.
    if (!is_host) count_if_any("recognise_band_masks", recognise_band_masks(program));
    counts["shrink_broadcasts"] = shrink_broadcasts(program);
    // A Map that has shrunk no longer reads its inputs through a broadcast.
    if (counts["shrink_broadcasts"] > 0)
      counts["fuse_maps"] += fuse_maps(program, FuseInto::maps, options.fusion_depth);
    count_if_any("inline_scales", inline_scales(program, options.fusion_depth));
    // The CPU has kernels for a norm alone and for quantising alone, which beat its general Reduce.
    if (!is_host) count_if_any("quantise_in_norms", quantise_in_norms(program, options.fusion_depth));
    count_if_any("merge_reductions", merge_reductions(program));
  }
  if (passes.fuse && passes.fold_constants) count_if_any("fold_requantisation", fold_requantisation(program));
  if (passes.fold_batch_norm) counts["fold_batch_norm"] = fold_batch_norm(program);
  if (passes.fuse) counts["fuse_horizontally"] = fuse_horizontally(program, options.fusion_depth);
  if (passes.fuse) count_if_any("merge_appends", merge_appends(program, options.fusion_depth));
  if (options.precision != Precision::f32)
    counts["autocast"] = autocast(program, options.precision, backend.description().performance);
  if (passes.fold_constants) counts["hoist_constants"] = hoist_constants(program);
  // This comes late, since the passes before it expect a norm or a softmax to have one output.
  if (passes.fuse && !is_host) counts["fuse_maps"] += fuse_maps(program, FuseInto::norms, options.fusion_depth);
  if (passes.fuse) counts["place_concat_parts"] = place_concat_parts(program);
  if (prepares_matvecs && passes.fold_constants)
    count_if_any("make_weights_k_major", make_weights_k_major(program, backend, env));
  if (makes_chains) {
    count_if_any("chain_prologues", chain_prologues(program, options.fusion_depth, backend, env, is_decoder));
    counts["chain_followers"] = chain_followers(program, options.fusion_depth, backend, env);
  }
  return counts;
}

}  // namespace baton
