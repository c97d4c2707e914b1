#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "core/hash.hpp"
#include "core/text.hpp"
#include "graph/passes/passes.hpp"

namespace baton {
namespace {

/// A cheap pre-filter: only steps with equal hashes need their full keys built and compared.
std::uint64_t hash_of_arguments(const Step& step) {
  std::string bytes{step.ops.front()};
  const auto add = [&](auto number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); };
  for (const Ref& input : step.inputs) {
    add(input.array);
    add(code_of(input.offset));
  }
  for (const SymScalar& scalar : step.scalars) add(code_of(scalar.word()));
  return hash64(bytes);
}

std::string key_of(const Step& step) {
  std::string key =
      formatted("{}{} {} {}", key_of(step.problem), key_of(step.scalars), step.has_own_precision, step.policy);
  for (const Ref& input : step.inputs) key += formatted(" {}+{}", input.array, code_of(input.offset));
  return key;
}

}  // namespace

int merge_duplicates(Program& program) {
  const Usage usage{program};
  std::vector<int> stand_in(program.arrays.size());
  std::iota(stand_in.begin(), stand_in.end(), 0);
  std::unordered_map<std::uint64_t, const Step*> unkeyed;
  std::unordered_map<std::string, const Step*> by_key;
  std::vector<bool> is_duplicate(program.steps.size());
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    Step& step = program.steps[i];
    for (Ref& input : step.inputs) input.array = stand_in[input.array];
    if (!program.writes_one_temporary(step) || !usage.is_movable(step)) continue;
    const auto [alike, is_first] = unkeyed.emplace(hash_of_arguments(step), &step);
    if (is_first) continue;
    if (const Step* first = std::exchange(alike->second, nullptr)) by_key.emplace(key_of(*first), first);
    const auto [original, is_new] = by_key.emplace(key_of(step), &step);
    is_duplicate[i] = !is_new;
    stand_in[step.outputs.front().array] = original->second->outputs.front().array;
  }
  return program.erase_steps(is_duplicate);
}

}  // namespace baton
