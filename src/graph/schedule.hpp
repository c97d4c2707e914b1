// A program with its routes chosen, its constants packed and its memory laid out: a DAG of launches.
#pragma once

#include <memory>
#include <vector>

#include "baton/graph.hpp"
#include "graph/constant_forms.hpp"
#include "graph/program.hpp"
#include "routing/tuning/autotuner.hpp"

namespace baton {

/// `address` itself, or its offset from the arena or from one of a run's ends: its inputs, and then its outputs.
struct Place {
  static constexpr int fixed = -1;
  static constexpr int in_arena = -2;

  int base = fixed;
  Address address;
};

struct Launch {
  const Step* step = nullptr;
  const Selection* selection = nullptr;  ///< Null unless the step is a Problem with something to write.
  std::shared_ptr<const Launcher> launcher;
  std::vector<Place> operands;  ///< As the step numbers them.
  int64_t workspace = 0;        ///< Its offset in the arena.
  std::vector<int> after;

  int64_t workspace_bytes() const { return selection == nullptr ? 0 : selection->prepared.workspace_bytes; }
};

/// It points into the program and the choices that it was made from.
struct Schedule {
  std::vector<Launch> launches;  ///< One for each step.
  std::vector<std::shared_ptr<const HeldBytes>> constants;
  std::vector<std::pair<std::shared_ptr<const Buffer>, Access>> externals;
  int64_t arena_bytes = 0;
  int64_t live_bytes = 0;
  int64_t constant_bytes = 0;
};

/// The current route of each choice that is not null.
std::vector<const Selection*> selections_of(std::span<const std::shared_ptr<Autotuner>> choices);

/// Each step has a choice and one of its selections, or nulls. Throws OutOfMemory past the options' limit.
Schedule make_schedule(const Program& program, std::span<const std::shared_ptr<Autotuner>> choices,
                       std::span<const Selection* const> selections, int input_count, const GraphOptions& options,
                       ConstantForms& forms);

/// The most bytes of temporaries and scratch arrays that are alive at one step.
int64_t largest_live_set(const Program& program);

}  // namespace baton
