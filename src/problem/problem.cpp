#include "problem/problem.hpp"

#include <algorithm>

namespace baton {
namespace {

template <class SourceType, class KindType>
std::vector<SourceType*> sources_in(KindType& kind) {
  if (auto* matmul = std::get_if<Matmul>(&kind)) return {&matmul->a, &matmul->b};
  if (auto* conv = std::get_if<Conv>(&kind)) return {&conv->image, &conv->filter};
  if (auto* pool = std::get_if<Pool>(&kind)) return {&pool->image};
  if (auto* attention = std::get_if<Attention>(&kind)) return {&attention->query, &attention->key, &attention->value};
  return {};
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
  std::vector<Expr> values = inner_values(problem);
  if (const auto* reduce = problem.as<Reduce>()) {
    for (const Reduction& reduction : reduce->reductions) values.push_back(reduction.value);
  }
  for (const Output& output : problem.outputs) values.push_back(output.value);
  return values;
}

void rewrite_values(Problem& problem, const Replacer& replace) {
  for (Source* source : sources_of(problem)) source->value = rewrite(source->value, replace);
  if (auto* attention = std::get_if<Attention>(&problem.kind)) attention->score = rewrite(attention->score, replace);
  if (auto* reduce = std::get_if<Reduce>(&problem.kind)) {
    for (Reduction& reduction : reduce->reductions) reduction.value = rewrite(reduction.value, replace);
  }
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
  static constexpr std::array<std::string_view, std::variant_size_v<Kind>> names{"map",  "reduce", "matmul",
                                                                                 "conv", "pool",   "attention"};
  return names[problem.kind.index()];
}

}  // namespace baton
