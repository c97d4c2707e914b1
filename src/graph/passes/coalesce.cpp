// Merges copies, or fills, whose byte ranges are adjacent: fills of [0, 64) and [64, 128) with one value become one
// fill. The later step moves up to the earlier one, so no hazard, barrier or explicit dependency may lie between them.
#include <algorithm>

#include "graph/ir/hazards.hpp"
#include "graph/passes/passes.hpp"

namespace baton {
namespace {

int64_t size_of(const Step& step) { return step.problem.outputs.front().operand.shape[0].pinned(); }

bool is_transfer(const Step& step) {
  return (step.is(Command::Kind::copy) || step.is(Command::Kind::fill)) && step.is_fixed();
}

const char* mismatch(const Step& first, const Step& second) {
  if (first.command->kind != second.command->kind) return "one is a copy and the other a fill";
  if (key_of(first.scalars) != key_of(second.scalars)) return "they fill with different bytes";
  if (first.inputs.empty()) return nullptr;
  const bool are_adjacent =
      first.inputs[0].array == second.inputs[0].array &&
      second.inputs[0].offset - first.inputs[0].offset == second.outputs[0].offset - first.outputs[0].offset;
  return are_adjacent ? nullptr : "their sources are not adjacent";
}

void merge_into(Step& first, const Step& second) {
  const int64_t bytes = size_of(first) + size_of(second);
  if (second.outputs[0].offset < first.outputs[0].offset) {
    first.inputs = second.inputs;
    first.outputs = second.outputs;
  }
  for (SymOperand& input : first.problem.inputs) input.shape = {bytes};
  first.problem.outputs.front().operand.shape = {bytes};
  first.nodes.insert(first.nodes.end(), second.nodes.begin(), second.nodes.end());
  first.waits.insert(first.waits.end(), second.waits.begin(), second.waits.end());
  first.signals.insert(first.signals.end(), second.signals.begin(), second.signals.end());
}

class Coalescer {
 public:
  explicit Coalescer(Program& program) : program_(program), is_merged_(program.steps.size()) {}

  int run() {
    for (int i = 0; i < std::ssize(program_.steps); ++i) {
      const Step& step = program_.steps[i];
      if (step.is(Command::Kind::barrier)) barrier_ = i;
      const int place = is_transfer(step) ? settle(i) : i;
      std::vector<int> ignored;
      for (int slot = 0; slot < step.operand_count(); ++slot) {
        const auto [space, range] = program_.region_of(step, slot);
        hazards_[space].touch(place, range, step.access_at(slot), ignored);
      }
      for (const int signal : step.signals) last_giver_[signal] = std::max(last_giver_[signal], place);
    }
    return program_.erase_steps(is_merged_);
  }

 private:
  using Edge = std::pair<int, int64_t>;

  static Edge start_of(const Step& step) { return {step.outputs[0].array, step.outputs[0].offset.pinned()}; }
  static Edge end_of(const Step& step) {
    return {step.outputs[0].array, step.outputs[0].offset.pinned() + size_of(step)};
  }

  const char* obstacle(const Step& step, int target) {
    if (barrier_ > target) return "a barrier lies between them";
    for (int slot = 0; slot < step.operand_count(); ++slot) {
      const auto [space, range] = program_.region_of(step, slot);
      if (hazards_[space].latest_race(range, step.access_at(slot)) >= target)
        return "the second must wait for a step that touches its memory";
    }
    const auto is_later = [&](int signal) { return last_giver_[signal] > target; };
    return std::ranges::any_of(step.waits, is_later) ? "the second depends on a step between them" : nullptr;
  }

  /// Merges step `number` into an adjacent earlier transfer if it can. Returns the step that now does its work.
  int settle(int number) {
    const Step& step = program_.steps[number];
    int place = number;
    for (const auto& [edges, edge] : {std::pair{&by_end_, start_of(step)}, std::pair{&by_start_, end_of(step)}}) {
      const auto neighbour = edges->find(edge);
      if (place != number || neighbour == edges->end()) continue;
      Step& first = program_.steps[neighbour->second];
      if (edge != (edges == &by_end_ ? end_of(first) : start_of(first))) continue;
      const char* blocker = mismatch(first, step);
      if (blocker == nullptr) blocker = obstacle(step, neighbour->second);
      if (blocker != nullptr) {
        program_.note_blocker(first, step, blocker);
        continue;
      }
      merge_into(first, step);
      is_merged_[number] = true;
      place = neighbour->second;
    }
    by_start_[start_of(program_.steps[place])] = place;
    by_end_[end_of(program_.steps[place])] = place;
    return place;
  }

  Program& program_;
  std::vector<bool> is_merged_;
  std::map<int, Hazards> hazards_;
  std::map<int, int> last_giver_;
  std::map<Edge, int> by_start_;
  std::map<Edge, int> by_end_;
  int barrier_ = -1;
};

}  // namespace

int coalesce(Program& program) {
  if (std::ranges::none_of(program.steps, is_transfer)) return 0;
  int count = 0;
  // A transfer that fills the gap between two others merges with one in this sweep, and with the other in the next.
  while (const int merged = Coalescer{program}.run()) count += merged;
  return count;
}

}  // namespace baton
