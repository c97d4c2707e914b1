#include "graph/commands.hpp"

#include "problem/cost.hpp"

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
  return std::make_shared<CopyOrFill>(command.problem.outputs.front().operand.shape[0]);
}

bool does_work(const Step& step) {
  if (step.is(Command::Kind::kernel)) return step.command->kernel != nullptr;
  return !step.outputs.empty() && element_count(step.problem.outputs.front().operand.shape) > 0;
}

int64_t bytes_moved_by(const Step& step) {
  if (!does_work(step)) return 0;
  if (!step.command) return static_cast<int64_t>(cost_of(step.problem).bytes);
  int64_t bytes = 0;
  for (int slot = 0; slot < step.operand_count(); ++slot) {
    bytes += element_count(step.operand_at(slot).shape) * size_of(step.operand_at(slot).dtype);
  }
  return bytes;
}

}  // namespace baton
