#include "graph/ir/commands.hpp"

#include "problem/slots.hpp"

namespace baton {
namespace {

class CopyOrFill final : public Launcher {
 public:
  explicit CopyOrFill(int64_t bytes) : bytes_(bytes) {}

  void launch(const Arguments& arguments, Queue& queue) const override {
    if (arguments.scalars.empty()) return queue.copy(arguments.operands[1], arguments.operands[0], bytes_);
    queue.fill(arguments.operands[0], static_cast<std::uint8_t>(arguments.scalars[0].integer()), bytes_);
  }

 private:
  int64_t bytes_;
};

class Nothing final : public Launcher {
 public:
  void launch(const Arguments& /*arguments*/, Queue& /*queue*/) const override {}
};

}  // namespace

std::shared_ptr<const Launcher> launcher_of(const Step& command) {
  if (!does_work(command)) return std::make_shared<Nothing>();
  if (command.is(Command::Kind::kernel)) return command.command->kernel;
  return std::make_shared<CopyOrFill>(command.problem.outputs.front().operand.shape[0].pinned());
}

bool does_work(const Step& step) {
  if (step.is(Command::Kind::kernel)) return step.command->kernel != nullptr;
  return !step.outputs.empty() && !is_zero(element_count(step.problem.outputs.front().operand.shape));
}

SymInt bytes_moved_by(const Step& step) {
  if (!does_work(step)) return 0;
  SymInt bytes = 0;
  for (int slot = 0; slot < step.operand_count(); ++slot) {
    const SymOperand& operand = step.operand_at(slot);
    SymInt count = element_count(without_broadcast(operand).shape);
    if (step.is<Map>() && slot < std::ssize(step.inputs) && is_loaded(step.problem, slot)) {
      count = -maximum(-count, -element_count(step.problem.shape));
    }
    bytes += count * size_of(operand.dtype);
  }
  return bytes;
}

}  // namespace baton
