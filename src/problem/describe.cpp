// A Problem as text: a complete cache key, and a short summary for people.
#include "core/text.hpp"
#include "problem/block_quantised.hpp"
#include "problem/chain.hpp"
#include "problem/cost.hpp"
#include "problem/primitives.hpp"
#include "problem/problem.hpp"

namespace baton {
namespace {

std::string key_of(const Operand& operand) {
  return formatted("{} {} {} align {}{}{}", operand.dtype, operand.shape, operand.strides, operand.alignment,
                   operand.constant ? " constant" : "", operand.shared_by_shapes ? " shared" : "");
}

std::string key_of(const Window& window) {
  return formatted("size {} stride {} dilation {} pad {} {}", joined(window.size), joined(window.stride),
                   joined(window.dilation), joined(window.pad_before), joined(window.pad_after));
}

std::string core_key(const Problem& problem) {
  std::string key;
  for (const Source* source : sources_of(problem)) key += to_string(source->shape);
  if (const auto* reduce = problem.as<Reduce>()) {
    key += formatted("axes {} combine", reduce->axes);
    for (const Reduction& reduction : reduce->reductions) key += formatted(" {}", static_cast<int>(reduction.combine));
  } else if (const auto* conv = problem.as<Conv>()) {
    key +=
        formatted(" {} image dilation {} groups {}", key_of(conv->window), joined(conv->image_dilation), conv->groups);
  } else if (const auto* pool = problem.as<Pool>()) {
    key += formatted(" {} pooling {}", key_of(pool->window), static_cast<int>(pool->pooling));
  } else if (const auto* attention = problem.as<Attention>()) {
    key += formatted(" zeroes {}{}", attention->zeroes_masked_rows, attention->zeroes_nan_rows ? " and NaN" : "");
  } else if (const auto* scan = problem.as<PrefixScan>()) {
    key +=
        formatted(" {} exclusive {} reverse {}", static_cast<int>(scan->accumulation), scan->exclusive, scan->reverse);
  } else if (const auto* sort = problem.as<Sort>()) {
    key += formatted(" descending {}", sort->descending);
  } else if (const auto* scatter = problem.as<Scatter>()) {
    key += formatted(" slices of {} reduction {}", scatter->slice_length, static_cast<int>(scatter->reduction));
  } else if (const auto* recurrence = problem.as<Recurrence>()) {
    key += formatted(" forward {}", recurrence->forward_directions);
  } else if (const auto* chain = problem.as<Chain>()) {
    key += formatted("{} link {} seen {} {}", core_key(leader_of(problem)), key_of(chain->link.operand),
                     chain->seen.strides, core_key(follower_of(problem)));
  }
  return key;
}

std::string window_summary(const Window& window) {
  std::string text = joined(window.size, "x");
  if (window.stride != std::array<int64_t, 2>{1, 1}) text += " stride " + joined(window.stride, "x");
  return text;
}

}  // namespace

std::string key_of(const Problem& problem) {
  std::string key = formatted("{} {} {} {}\n", kind_name(problem), problem.shape, problem.precision, core_key(problem));
  if (problem.may_quantise_a) key += "may quantise a\n";
  for (const Operand& input : problem.inputs) key += formatted("in {}\n", key_of(input));
  for (const Output& output : problem.outputs) {
    key += formatted("out {} over {}\n", key_of(output.operand), output.overwrites);
  }
  const Listing listing = flatten(all_values(problem));
  for (const Instruction& instruction : listing.instructions) {
    key += formatted("{}.{} {} ({})", primitive(instruction.op).name, instruction.dtype, instruction.slot,
                     joined(instruction.arguments));
    if (instruction.op == Op::constant)
      key += formatted(" {} {}", instruction.value.real(), instruction.value.integer());
    key += '\n';
  }
  return key + joined(listing.roots);
}

std::string summary_of(const Problem& problem) {
  if (const auto* chain = problem.as<Chain>()) {
    if (chain->has_prologue())
      return formatted("{}, then {}", kind_name(leader_of(problem)), summary_of(follower_of(problem)));
    return formatted("{}, then {}", summary_of(leader_of(problem)), kind_name(follower_of(problem)));
  }
  const auto sources = sources_of(problem);
  const DType dtype = sources.empty() ? problem.outputs.front().operand.dtype : sources.front()->dtype();
  const std::string head = formatted("{} {} ", kind_name(problem), dtype);
  if (problem.as<Matmul>() != nullptr) {
    const ProductSize size = product_size(problem);
    const std::optional<BlockQuantised> weights = block_quantised_b(problem);
    return head + formatted("{}x{}x{}", size.m, size.n, size.k) +
           (weights ? formatted(" by {}-bit weights", weights->bits) : "") +
           (size.batch == 1 ? "" : formatted(" batch {}", size.batch));
  }
  if (const auto* conv = problem.as<Conv>()) {
    return head +
           formatted("{} to {}, {}", joined(conv->image.shape, "x"), problem.shape.back(),
                     window_summary(conv->window)) +
           (conv->groups == 1 ? "" : formatted(" groups {}", conv->groups));
  }
  if (const auto* pool = problem.as<Pool>()) {
    return head + formatted("{}, {}", joined(pool->image.shape, "x"), window_summary(pool->window));
  }
  if (const auto* attention = problem.as<Attention>()) {
    return head + formatted("{}, head size {}", joined(attention->score_shape(), "x"), attention->query.shape.back());
  }
  return head + (problem.shape.empty() ? "1" : joined(problem.shape, "x"));
}

}  // namespace baton
