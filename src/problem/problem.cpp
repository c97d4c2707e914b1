#include "problem/problem.hpp"

#include <algorithm>

#include "core/symbolic/sym_int.hpp"

namespace baton {
namespace {

template <class Core, class Other>
constexpr bool is = std::is_same_v<const Core, const Other>;

/// `kind` is a Kind, or a part of a Chain. `sources_in` and `values_in` return const pointers if `kind` is const.
template <class Int, class SourceType, class Variant>
std::vector<SourceType*> sources_in(Variant& kind) {
  const auto list = []<class Core>(Core& core) {
    std::vector<SourceType*> sources;
    if constexpr (is<Core, BasicMatmul<Int>>) sources = {&core.a, &core.b};
    if constexpr (is<Core, BasicConv<Int>>) sources = {&core.image, &core.filter};
    if constexpr (is<Core, BasicPool<Int>>) sources = {&core.image};
    if constexpr (is<Core, BasicAttention<Int>>) sources = {&core.query, &core.key, &core.value};
    if constexpr (is<Core, BasicPrefixScan<Int>>) sources = {&core.values};
    if constexpr (is<Core, BasicSort<Int>>) sources = {&core.keys};
    if constexpr (is<Core, BasicScatter<Int>>) sources = {&core.data, &core.rows, &core.updates};
    if constexpr (is<Core, BasicRecurrence<Int>>) {
      sources = {&core.weights};
      for (SourceType& state : core.initial) sources.push_back(&state);
    }
    return sources;
  };
  return std::visit(list, kind);
}

template <class Int, class Value, class Variant>
std::vector<Value*> values_in(Variant& kind) {
  using SourceType = std::conditional_t<std::is_const_v<Value>, const BasicSource<Int>, BasicSource<Int>>;
  std::vector<Value*> values;
  for (SourceType* source : sources_in<Int, SourceType>(kind)) values.push_back(&source->value);
  const auto add_the_rest = [&]<class Core>(Core& core) {
    if constexpr (is<Core, BasicAttention<Int>>) values.push_back(&core.score);
    if constexpr (is<Core, BasicRecurrence<Int>>) {
      for (Value& state : core.cell) values.push_back(&state);
    }
    if constexpr (is<Core, Reduce>) {
      for (auto& reduction : core.reductions) values.push_back(&reduction.value);
    }
    if constexpr (is<Core, BasicChain<Int>>) {
      values = values_in<Int, Value>(core.leader);
      values.push_back(&core.link.value);
      std::ranges::copy(values_in<Int, Value>(core.follower), std::back_inserter(values));
    }
  };
  std::visit(add_the_rest, kind);
  return values;
}

}  // namespace

template <class Int>
std::vector<const BasicSource<Int>*> sources_of(const BasicProblem<Int>& problem) {
  return sources_in<Int, const BasicSource<Int>>(problem.kind);
}
template <class Int>
std::vector<BasicSource<Int>*> sources_of(BasicProblem<Int>& problem) {
  return sources_in<Int, BasicSource<Int>>(problem.kind);
}

template <class Int>
bool has_plain_output(const BasicProblem<Int>& problem) {
  return problem.outputs.size() == 1 && problem.outputs[0].value.op() == Op::result &&
         problem.outputs[0].value.slot() == 0;
}

template <class Int>
DType result_type(const BasicProblem<Int>& problem) {
  if (const auto* reduce = problem.template as<Reduce>()) return reduce->reductions.front().dtype();
  if (const auto* chain = problem.template as<BasicChain<Int>>()) {
    if (chain->has_prologue()) return compute_type(chain->link.operand.dtype);
    return compute_type(sources_in<Int, const BasicSource<Int>>(chain->leader).front()->dtype());
  }
  if (problem.template as<BasicSort<Int>>() != nullptr) return DType::i64;
  return compute_type(sources_of(problem).front()->dtype());
}

template <class Int>
std::vector<Expr> output_values(const BasicProblem<Int>& problem) {
  std::vector<Expr> values;
  values.reserve(problem.outputs.size());
  for (const BasicOutput<Int>& output : problem.outputs) values.push_back(output.value);
  return values;
}

template <class Int>
std::vector<Expr> inner_values(const BasicProblem<Int>& problem) {
  std::vector<Expr> values;
  for (const BasicSource<Int>* source : sources_of(problem)) values.push_back(source->value);
  if (const auto* attention = problem.template as<BasicAttention<Int>>()) values.push_back(attention->score);
  if (const auto* recurrence = problem.template as<BasicRecurrence<Int>>())
    values.insert(values.end(), recurrence->cell.begin(), recurrence->cell.end());
  return values;
}

template <class Int>
std::vector<Expr> all_values(const BasicProblem<Int>& problem) {
  std::vector<Expr> values;
  for (const Expr* value : values_in<Int, const Expr>(problem.kind)) values.push_back(*value);
  for (const BasicOutput<Int>& output : problem.outputs) values.push_back(output.value);
  return values;
}

template <class Int>
void rewrite_values(BasicProblem<Int>& problem, const Replacer& replace) {
  for (Expr* value : values_in<Int, Expr>(problem.kind)) *value = rewrite(*value, replace);
  for (BasicOutput<Int>& output : problem.outputs) output.value = rewrite(output.value, replace);
}

template <class Int>
int scalar_count(const BasicProblem<Int>& problem) {
  int count = 0;
  for (const Instruction& instruction : flatten(all_values(problem)).instructions) {
    if (instruction.op == Op::scalar) count = std::max(count, instruction.slot + 1);
  }
  return count;
}

std::string_view kind_name(const Problem& problem) {
  static constexpr std::array<std::string_view, std::variant_size_v<Kind>> names{
      "map", "reduce", "matmul", "conv", "pool", "attention", "chain", "scan", "sort", "scatter", "recurrence"};
  return names[problem.kind.index()];
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define BATON_INSTANTIATE(Int)                                                        \
  template std::vector<const BasicSource<Int>*> sources_of(const BasicProblem<Int>&); \
  template std::vector<BasicSource<Int>*> sources_of(BasicProblem<Int>&);             \
  template bool has_plain_output(const BasicProblem<Int>&);                           \
  template DType result_type(const BasicProblem<Int>&);                               \
  template std::vector<Expr> output_values(const BasicProblem<Int>&);                 \
  template std::vector<Expr> inner_values(const BasicProblem<Int>&);                  \
  template std::vector<Expr> all_values(const BasicProblem<Int>&);                    \
  template void rewrite_values(BasicProblem<Int>&, const Replacer&);                  \
  template int scalar_count(const BasicProblem<Int>&);
// NOLINTEND(bugprone-macro-parentheses)
BATON_INSTANTIATE(int64_t)
BATON_INSTANTIATE(SymInt)
#undef BATON_INSTANTIATE

}  // namespace baton
