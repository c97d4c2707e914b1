#include "problem/problem.hpp"

#include <algorithm>

#include "problem/chain.hpp"

namespace baton {
namespace {

template <class Core, class Other>
constexpr bool is = std::is_same_v<const Core, const Other>;

/// `kind` is a Kind, or a part of a Chain. The results of these two are const if it is.
template <class SourceType, class Variant>
std::vector<SourceType*> sources_in(Variant& kind) {
  const auto list = []<class Core>(Core& core) {
    std::vector<SourceType*> sources;
    if constexpr (is<Core, Matmul>) sources = {&core.a, &core.b};
    if constexpr (is<Core, Conv>) sources = {&core.image, &core.filter};
    if constexpr (is<Core, Pool>) sources = {&core.image};
    if constexpr (is<Core, Attention>) sources = {&core.query, &core.key, &core.value};
    return sources;
  };
  return std::visit(list, kind);
}

template <class Value, class Variant>
std::vector<Value*> values_in(Variant& kind) {
  using SourceType = std::conditional_t<std::is_const_v<Value>, const Source, Source>;
  std::vector<Value*> values;
  for (SourceType* source : sources_in<SourceType>(kind)) values.push_back(&source->value);
  const auto add_the_rest = [&]<class Core>(Core& core) {
    if constexpr (is<Core, Attention>) values.push_back(&core.score);
    if constexpr (is<Core, Reduce>) {
      for (auto& reduction : core.reductions) values.push_back(&reduction.value);
    }
    if constexpr (is<Core, Chain>) {
      values = values_in<Value>(core.product);
      values.push_back(&core.link.value);
      std::ranges::copy(values_in<Value>(core.follower), std::back_inserter(values));
    }
  };
  std::visit(add_the_rest, kind);
  return values;
}

}  // namespace

std::vector<const Source*> sources_of(const Problem& problem) { return sources_in<const Source>(problem.kind); }
std::vector<Source*> sources_of(Problem& problem) { return sources_in<Source>(problem.kind); }

bool has_plain_output(const Problem& problem) {
  return problem.outputs.size() == 1 && problem.outputs[0].value.op() == Op::result &&
         problem.outputs[0].value.slot() == 0;
}

DType result_type(const Problem& problem) {
  if (const auto* reduce = problem.as<Reduce>()) return reduce->reductions.front().dtype();
  if (problem.as<Chain>() != nullptr) return result_type(product_of(problem));
  return compute_type(sources_of(problem).front()->dtype());
}

std::vector<Expr> output_values(const Problem& problem) {
  std::vector<Expr> values;
  values.reserve(problem.outputs.size());
  for (const Output& output : problem.outputs) values.push_back(output.value);
  return values;
}

std::vector<Expr> inner_values(const Problem& problem) {
  std::vector<Expr> values;
  for (const Source* source : sources_of(problem)) values.push_back(source->value);
  if (const auto* attention = problem.as<Attention>()) values.push_back(attention->score);
  return values;
}

std::vector<Expr> all_values(const Problem& problem) {
  std::vector<Expr> values;
  for (const Expr* value : values_in<const Expr>(problem.kind)) values.push_back(*value);
  for (const Output& output : problem.outputs) values.push_back(output.value);
  return values;
}

void rewrite_values(Problem& problem, const Replacer& replace) {
  for (Expr* value : values_in<Expr>(problem.kind)) *value = rewrite(*value, replace);
  for (Output& output : problem.outputs) output.value = rewrite(output.value, replace);
}

int scalar_count(const Problem& problem) {
  int count = 0;
  for (const Instruction& instruction : flatten(all_values(problem)).instructions) {
    if (instruction.op == Op::scalar) count = std::max(count, instruction.slot + 1);
  }
  return count;
}

std::string_view kind_name(const Problem& problem) {
  static constexpr std::array<std::string_view, std::variant_size_v<Kind>> names{"map",  "reduce",    "matmul", "conv",
                                                                                 "pool", "attention", "chain"};
  return names[problem.kind.index()];
}

}  // namespace baton
