// Launchers for Commands: users' kernels, copies, fills and joins.
#pragma once

#include "graph/ir/program.hpp"

namespace baton {

/// The launcher's operands are the step's inputs and then its outputs, or for a kernel those of `operand_slots`.
std::shared_ptr<const Launcher> launcher_of(const Step& command);

/// Whether the step gives the device anything to do.
bool does_work(const Step& step);
/// What the step reads and writes. A gather counts for one element at each index, and not for its whole table.
SymInt bytes_moved_by(const Step& step);

}  // namespace baton
