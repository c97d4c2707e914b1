#include "graph/schedule.hpp"

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "graph/arena.hpp"
#include "graph/commands.hpp"
#include "graph/hazards.hpp"

namespace baton {
namespace {

bool is_in_arena(const Array& array) { return array.role == Role::temporary || array.role == Role::scratch; }

/// One for each array.
std::vector<Lodger> lodgers_of(const Program& program) {
  std::vector<Lodger> lodgers(program.arrays.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    for (int slot = 0; slot < program.steps[i].operand_count(); ++slot) {
      const int number = program.steps[i].ref_at(slot).array;
      if (!is_in_arena(program.arrays[number])) continue;
      if (lodgers[number].bytes == 0) lodgers[number] = {.bytes = program.arrays[number].bytes, .first_step = i};
      lodgers[number].last_step = i;
    }
  }
  return lodgers;
}

class Scheduler {
 public:
  Scheduler(const Program& program, int input_count, const GraphOptions& options, ConstantForms& forms)
      : program_(program), input_count_(input_count), options_(options), forms_(forms) {}

  Schedule run(std::span<const std::shared_ptr<Autotuner>> choices, std::span<const Selection* const> selections) && {
    for (std::size_t i = 0; i < choices.size(); ++i) {
      const Selection* selection = selections[i];
      const Step& step = program_.steps[i];
      schedule_.launches.push_back(
          {&step, selection, selection != nullptr ? selection->prepared.launcher : launcher_of(step)});
    }
    lay_out_arena();
    for (std::size_t i = 0; i < choices.size(); ++i) {
      Launch& launch = schedule_.launches[i];
      for (int slot = 0; slot < launch.step->operand_count(); ++slot)
        launch.operands.push_back(place_of(launch, slot, choices[i].get()));
    }
    place_constants();
    for (const auto& [array, access] : externals_)
      schedule_.externals.emplace_back(program_.arrays[array].buffer, access);
    order_by_memory();
    order_as_asked();
    return std::move(schedule_);
  }

 private:
  void check_limit() const {
    const int64_t bytes = schedule_.arena_bytes + schedule_.constant_bytes;
    if (!options_.memory_limit || bytes <= *options_.memory_limit) return;
    fail<OutOfMemory>("the graph needs {}, of which {} is its arena, but its memory limit is {}", format_bytes(bytes),
                      format_bytes(schedule_.arena_bytes), format_bytes(*options_.memory_limit));
  }

  void lay_out_arena() {
    lodgers_ = lodgers_of(program_);
    for (int i = 0; i < std::ssize(schedule_.launches); ++i)
      lodgers_.push_back({schedule_.launches[i].workspace_bytes(), i, i});
    schedule_.arena_bytes = lay_out(lodgers_);
    schedule_.live_bytes = largest_live_set(lodgers_);
    auto lodger = lodgers_.begin() + std::ssize(program_.arrays);
    for (Launch& launch : schedule_.launches) launch.workspace = (lodger++)->offset;
  }

  /// A constant is only asked for here. `place_constants` gives it its address.
  Place place_of(Launch& launch, int slot, const Autotuner* choice) {
    const Ref& ref = launch.step->ref_at(slot);
    const Array& array = program_.array_of(ref);
    const Address offset{.offset = ref.offset};
    if (is_in_arena(array)) return {Place::in_arena, offset + lodgers_[ref.array].offset};
    if (array.role == Role::input) return {array.number, offset};
    if (array.role == Role::output) return {input_count_ + array.number, offset};
    if (array.role == Role::external) {
      Access& access = externals_.try_emplace(ref.array, Access::read).first->second;
      access = std::max(access, launch.step->access_at(slot));
      return {Place::fixed, Inside::address(*array.buffer) + ref.offset};
    }
    if (!does_work(*launch.step)) return {};

    std::vector<Packing> packings = choice != nullptr ? launch.selection->prepared.packings : std::vector<Packing>{};
    std::erase_if(packings, [&](const Packing& packing) { return packing.input != slot; });
    const Operand& operand = choice != nullptr ? choice->problem().inputs[slot] : launch.step->operand_at(slot);
    requests_.push_back({{array.constant, ref.offset}, operand, std::move(packings)});
    requesters_.emplace_back(&launch, slot);
    return {};
  }

  void place_constants() {
    std::set<std::string> keys;
    for (const ConstantForms::Request& request : requests_) {
      if (keys.insert(request.key()).second)
        schedule_.constant_bytes = checked_add(schedule_.constant_bytes, request.bytes());
    }
    check_limit();
    const std::vector<ConstantForms::Form> forms = forms_.get(requests_);
    for (std::size_t i = 0; i < forms.size(); ++i) {
      const auto [launch, slot] = requesters_[i];
      launch->operands[slot] = {Place::fixed, forms[i].address};
      schedule_.constants.push_back(forms[i].held);
    }
  }

  void order_by_memory() {
    std::map<int, Hazards> by_base;
    for (int i = 0; i < std::ssize(schedule_.launches); ++i) {
      Launch& launch = schedule_.launches[i];
      for (int slot = 0; slot < launch.step->operand_count(); ++slot) {
        const Role role = program_.array_of(launch.step->ref_at(slot)).role;
        if (role == Role::constant || role == Role::input) continue;
        const auto& [base, address] = launch.operands[slot];
        const Operand& operand = launch.step->operand_at(slot);
        const ByteRange range = role == Role::external
                                    ? program_.region_of(*launch.step, slot).range
                                    : range_of(address.offset, operand.shape, operand.strides, operand.dtype);
        by_base[base].touch_sparingly(i, range, launch.step->access_at(slot), launch.after);
      }
      by_base[Place::in_arena].touch(i, {launch.workspace, launch.workspace + launch.workspace_bytes()}, Access::write,
                                     launch.after);
    }
  }

  void order_as_asked() {
    std::map<int, std::vector<int>> givers;
    int barrier = -1;
    for (int i = 0; i < std::ssize(schedule_.launches); ++i) {
      std::vector<int>& after = schedule_.launches[i].after;
      const Step& step = *schedule_.launches[i].step;
      for (const int signal : step.waits) after.insert(after.end(), givers[signal].begin(), givers[signal].end());
      for (const int signal : step.signals) givers[signal].push_back(i);
      if (options_.concurrency && i >= *options_.concurrency) after.push_back(i - *options_.concurrency);
      std::erase(after, i);
      if (barrier >= 0 && (after.empty() || std::ranges::max(after) < barrier)) after.push_back(barrier);
      if (step.is(Command::Kind::barrier)) barrier = i;
      std::ranges::sort(after);
      after.erase(std::ranges::unique(after).begin(), after.end());
    }
  }

  const Program& program_;
  int input_count_;
  const GraphOptions& options_;
  ConstantForms& forms_;
  Schedule schedule_;
  std::vector<Lodger> lodgers_;
  std::map<int, Access> externals_;
  std::vector<ConstantForms::Request> requests_;
  std::vector<std::pair<Launch*, int>> requesters_;  ///< With the slot, for each request.
};

}  // namespace

std::vector<const Selection*> selections_of(std::span<const std::shared_ptr<Autotuner>> choices) {
  std::vector<const Selection*> selections;
  selections.reserve(choices.size());
  for (const auto& choice : choices) selections.push_back(choice ? &choice->selection() : nullptr);
  return selections;
}

Schedule make_schedule(const Program& program, std::span<const std::shared_ptr<Autotuner>> choices,
                       std::span<const Selection* const> selections, int input_count, const GraphOptions& options,
                       ConstantForms& forms) {
  return Scheduler{program, input_count, options, forms}.run(choices, selections);
}

int64_t largest_live_set(const Program& program) { return largest_live_set(lodgers_of(program)); }

}  // namespace baton
