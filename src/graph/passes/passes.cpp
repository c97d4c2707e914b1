#include "graph/passes/passes.hpp"

namespace baton {

std::map<std::string, int> optimise(Program& program, const GraphOptions& options, const Performance& performance) {
  const Passes& passes = options.passes;
  std::map<std::string, int> counts;
  if (passes.remove_dead_nodes) counts["remove_dead_nodes"] = remove_dead_steps(program);
  if (passes.fold_constants) counts["fold_constants"] = fold_constants(program);
  if (passes.merge_duplicates) counts["merge_duplicates"] = merge_duplicates(program);
  if (passes.fuse) {
    // A Map between a product and a reduction goes to the product, where it is computed once and not in each fold.
    counts["fuse_maps"] = fuse_maps(program, FuseInto::maps, options.fusion_depth);
    counts["fuse_epilogues"] = fuse_epilogues(program, options.fusion_depth);
    counts["fuse_maps"] += fuse_maps(program, FuseInto::reductions, options.fusion_depth);
  }
  if (passes.fold_batch_norm) counts["fold_batch_norm"] = fold_batch_norm(program);
  if (options.precision != Precision::f32) counts["narrow"] = narrow(program, options.precision, performance);
  if (passes.fold_constants) counts["hoist_constants"] = hoist_constants(program);
  return counts;
}

}  // namespace baton
